#include "api/ollama/show.h"

#include <mutex>

#include "api/jobs.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "store/views.h"

namespace snug::api {
namespace {

constexpr std::size_t max_listed = 2'000'000;  // in all arrays of a verbose reply

bool is_real(const gguf::Value& value) {
  return value.type == gguf::ValueType::f32 || value.type == gguf::ValueType::f64;
}

json::Array list_value(const gguf::Metadata& metadata, std::string_view key, const gguf::Value& value) {
  if (value.type == gguf::ValueType::text) return json::array_of(*metadata.texts(key));
  if (is_real(value)) return json::array_of(*metadata.numbers(key));
  if (value.type != gguf::ValueType::boolean) return json::array_of(*metadata.integers(key));
  json::Array flags;
  for (const char byte : value.bytes) flags.emplace_back(byte != 0);
  return flags;
}

json::Object model_info(Call& call, const gguf::Header& header, bool verbose) {
  json::Object info;
  std::size_t listed = 0;
  for (const auto& [key, value] : header.metadata.entries()) {
    if (key == "general.name" || key == "tokenizer.chat_template" || key == "general.parameter_count") continue;
    if (!value.is_array || !verbose) {
      info.append(key, value.is_array ? nullptr : single_value(header.metadata, key, value));
      continue;
    }
    listed += value.count();
    if (listed > max_listed) {
      fail(Failure::usage, "the model's lists have more than {} items, so they cannot be shown", max_listed);
    }
    call.reserve(cost_of_number * value.count());
    info.append(key, list_value(header.metadata, key, value));
  }
  std::uint64_t parameters = 0;
  for (const gguf::Tensor& tensor : header.tensors) parameters = checked_add(parameters, tensor.weights());
  info.append("general.parameter_count", parameters);
  return info;
}

json::Array tensors(const gguf::Header& header) {
  json::Array list;
  for (const gguf::Tensor& tensor : header.tensors) {
    std::span<const std::uint64_t> shape = tensor.shape;
    while (shape.size() > 1 && shape.back() == 1) shape = shape.first(shape.size() - 1);
    list.emplace_back(
        json::Object{{"name", tensor.name}, {"type", gguf::info(tensor.type).name}, {"shape", json::array_of(shape)}});
  }
  return list;
}

// Null for a model that snug cannot run, which can still be shown.
std::shared_ptr<const service::Model> try_to_open(Call& call, const std::string& name) {
  try {
    return call.service().open({.model = name});
  } catch (const service::UnknownModel&) {
    throw;
  } catch (const Error& error) {
    call.warn(fmt::format("snug cannot run this model: {}", error.what()));
    return nullptr;
  }
}

json::Object describe(Call& call, const std::string& name, bool verbose) {
  const std::shared_ptr<const service::Model> opened = try_to_open(call, name);
  const std::optional<service::Settings::Served>& served = call.service().settings().served;
  const bool is_served = opened && served && opened->name == served->name;

  // One at a time, since no plan has counted the header.
  static std::mutex reading;
  const std::scoped_lock lock(reading);
  store::Description model =
      is_served ? store::describe_files(served->name, served->files) : call.service().store().describe(name);
  if (is_served) model.definition = served->definition;
  const store::Definition& definition = model.definition;

  json::Object reply;
  const auto add = [&](std::string key, std::string text) {
    if (!text.empty()) reply.append(std::move(key), std::move(text));
  };
  add("license", store::license_text(definition));
  if (!is_served) add("modelfile", store::format_modelfile(model));  // it would name a path outside the store
  add("parameters", store::parameters_text(definition));
  add("template", store::template_text(model));
  add("system", definition.system.value_or(""));
  add("requires", definition.required_version);
  reply.append("details", ollama_details(model.details));
  if (!definition.messages.empty()) reply.append("messages", store::to_json(definition.messages));
  reply.append("model_info", model_info(call, *model.header, verbose));
  reply.append("tensors", tensors(*model.header));
  reply.append("capabilities", capabilities(opened ? opened->abilities : service::Abilities()));
  reply.append("modified_at", rfc3339(model.modified));
  return reply;
}

}  // namespace

json::Object ollama_details(const store::Details& details) {
  return store::to_json(details)
      .set("parent_model", "")
      .set("format", "gguf")
      .set("families", json::Array{details.family});
}

json::Value single_value(const gguf::Metadata& metadata, std::string_view key, const gguf::Value& value) {
  if (value.type == gguf::ValueType::text) return *metadata.text(key);
  if (value.type == gguf::ValueType::boolean) return *metadata.boolean(key);
  if (value.type == gguf::ValueType::f32) return static_cast<float>(*metadata.number(key));
  const double number = *metadata.number(key);
  return is_real(value) || number >= 0x1p63 ? json::Value(number) : *metadata.integer(key);
}

json::Array capabilities(const service::Abilities& abilities) {
  json::Array list;
  if (abilities.completion) list.emplace_back("completion");
  if (abilities.vision) list.emplace_back("vision");
  if (abilities.tools) list.emplace_back("tools");
  if (abilities.insert) list.emplace_back("insert");
  if (abilities.thinking) list.emplace_back("thinking");
  if (abilities.embedding) list.emplace_back("embedding");
  if (abilities.rerank) list.emplace_back("rerank");
  return list;
}

void show(Call& call) {
  const Field body = call.body();
  call.reply(describe(call, read_model_name(body), body["verbose"].boolean().value_or(false)));
}

}  // namespace snug::api
