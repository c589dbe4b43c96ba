// The list of OpenAI's routes, and the short ones: embeddings and models.
#include <bit>

#include "api/jobs.h"
#include "api/openai/openai.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "base/strings.h"
#include "store/base64.h"

namespace snug::api {
namespace {

std::string packed(const std::vector<float>& vector) {
  static_assert(std::endian::native == std::endian::little);
  return store::base64({reinterpret_cast<const char*>(vector.data()), vector.size() * sizeof(float)});
}

void embeddings(Call& call) { openai::answer_embeddings(call, true, false); }

// Anthropic's clients list models at the same path.
json::Object model_json(Call& call, const store::Entry& entry) {
  if (call.exchange().header("anthropic-version")) {
    return {{"id", entry.name},
            {"type", "model"},
            {"display_name", entry.name},
            {"created_at", rfc3339(entry.modified)},
            {"lifecycle", "active"}};
  }
  return {{"id", entry.name}, {"object", "model"}, {"created", unix_time(entry.modified)}, {"owned_by", "snug"}};
}

void list_models(Call& call) {
  json::Array data;
  for (const store::Entry& entry : call.service().list()) data.emplace_back(model_json(call, entry));
  call.reply(json::Object{{"object", "list"}, {"data", data}, {"has_more", false}});
}

void show_model(Call& call) {
  const std::string wanted = lower_case(call.path_rest());
  for (const store::Entry& entry : call.service().list()) {
    const std::string name = lower_case(entry.name);
    if (name == wanted || name == wanted + ":latest") return call.reply(model_json(call, entry));
  }
  throw service::UnknownModel(fmt::format("model '{}' not found", call.path_rest()));
}

}  // namespace

void openai::answer_embeddings(Call& call, bool normalise, bool truncate) {
  const service::EmbeddingJob job{.target = read_target(call.body()),
                                  .inputs = read_raws(call.body()["input"]),
                                  .dimensions = call.body()["dimensions"].integer(),
                                  .normalise = normalise,
                                  .truncate = truncate};
  const std::string format = lower_case(call.body()["encoding_format"].string().value_or("float"));
  if (format != "float" && format != "base64") call.body()["encoding_format"].refuse("must be float or base64");
  pass_over_bookkeeping(call.body());

  const auto [vectors, usage] = embed(call, job);
  json::Array data;
  for (const std::vector<float>& vector : vectors) {
    json::Object entry{{"object", "embedding"}, {"index", data.size()}};
    entry.append("embedding", format == "base64" ? json::Value(packed(vector)) : json::array_of(vector));
    data.emplace_back(std::move(entry));
  }
  json::Object reply{
      {"object", "list"},
      {"model", usage.model},
      {"usage", json::Object{{"prompt_tokens", usage.prompt_tokens}, {"total_tokens", usage.prompt_tokens}}}};
  reply.append("data", std::move(data));
  call.reply(std::move(reply));
}

std::vector<Route> openai_routes() {
  return {
      {"POST", "/v1/chat/completions", Protocol::openai, openai::chat_completions},
      {"POST", "/v1/completions", Protocol::openai, openai::completions},
      {"POST", "/v1/responses", Protocol::responses, openai::responses},
      {"POST", "/v1/embeddings", Protocol::openai, embeddings},
      {"GET", "/v1/models", Protocol::openai, list_models, false},
      {"GET", "/v1/models/{name}", Protocol::openai, show_model},
      // llama-server has these without the prefix too.
      {"POST", "/chat/completions", Protocol::openai, openai::chat_completions},
      {"POST", "/responses", Protocol::responses, openai::responses},
      {"GET", "/models", Protocol::openai, list_models, false},
  };
}

}  // namespace snug::api
