#include "store/manifest.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

using Json = nlohmann::json;

constexpr std::string_view digest_prefix = "sha256:";
constexpr std::string_view list_media_type = "application/vnd.ollama.manifest.list.v2+json";
constexpr const char* source_key = "converted_from";

bool is_digest(std::string_view text) {
  return text.starts_with(digest_prefix) && is_sha256_hex(text.substr(digest_prefix.size()));
}

Layer read_layer(const Json& json) {
  const auto digest = json.at("digest").get<std::string>();
  if (!is_digest(digest)) {
    fail("'{}' is not a SHA-256 digest", printable(digest));
  }
  if (!json.at("size").is_number_unsigned()) fail("a layer's size is not a count of bytes");
  return {json.at("mediaType").get<std::string>(), digest.substr(digest_prefix.size()), json.at("size").get<Bytes>()};
}

Manifest read_manifest(const Json& document) {
  if (document.at("schemaVersion") != 2) fail("its schemaVersion is not 2");
  Manifest manifest = {read_layer(document.at("config")), {}};
  if (document.at("layers").size() > max_layers) fail("it has more than {} layers", max_layers);
  for (const Json& layer : document.at("layers")) manifest.layers.push_back(read_layer(layer));
  return manifest;
}

Json write_layer(const Layer& layer) {
  return {{"mediaType", layer.media_type}, {"digest", std::string(digest_prefix) + layer.sha256}, {"size", layer.size}};
}

std::string_view file_type_name(std::int64_t file_type) {
  static constexpr auto names = std::to_array<std::pair<int, std::string_view>>({
      {0, "F32"},     {1, "F16"},     {2, "Q4_0"},     {3, "Q4_1"},    {7, "Q8_0"},    {8, "Q5_0"},    {9, "Q5_1"},
      {10, "Q2_K"},   {11, "Q3_K_S"}, {12, "Q3_K_M"},  {13, "Q3_K_L"}, {14, "Q4_K_S"}, {15, "Q4_K_M"}, {16, "Q5_K_S"},
      {17, "Q5_K_M"}, {18, "Q6_K"},   {19, "IQ2_XXS"}, {20, "IQ2_XS"}, {21, "Q2_K_S"}, {22, "IQ3_XS"}, {23, "IQ3_XXS"},
      {24, "IQ1_S"},  {25, "IQ4_NL"}, {26, "IQ3_S"},   {27, "IQ3_M"},  {28, "IQ2_S"},  {29, "IQ2_M"},  {30, "IQ4_XS"},
      {31, "IQ1_M"},  {32, "BF16"},   {36, "TQ1_0"},   {37, "TQ2_0"},  {38, "MXFP4"},
  });
  for (const auto& [number, name] : names) {
    if (number == file_type) return name;
  }
  return "unknown";
}

// "134.52M", as `ollama list` shows it.
std::string parameter_size(const gguf::Header& header) {
  double count = 0;
  for (const gguf::Tensor& tensor : header.tensors) count += static_cast<double>(tensor.weights());
  if (count >= 1e9) return fmt::format("{:.1f}B", count / 1e9);
  if (count >= 1e6) return fmt::format("{:.2f}M", count / 1e6);
  return fmt::format("{:.0f}K", count / 1e3);
}

std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

// Nothing if the entry is damaged.
std::optional<ListedManifest> read_list_entry(const Json& entry) {
  const std::string runner = text_in(entry, "runner");
  const bool is_gguf = runner == "llamacpp" || runner == "ggml" || text_in(entry, "format") == "gguf";
  if (const std::string digest = text_in(entry, "digest"); is_digest(digest)) {
    return ListedManifest{digest.substr(digest_prefix.size()), is_gguf};
  }
  if (!entry.contains("layers")) return std::nullopt;
  try {
    return ListedManifest{"", is_gguf, is_gguf ? to_json(read_manifest(entry)) : ""};
  } catch (const Error&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string_view kind_of(const Layer& layer) {
  return layer.media_type.starts_with(layer_prefix) ? std::string_view(layer.media_type).substr(layer_prefix.size())
                                                    : "";
}

std::vector<Parameter> read_parameters(const Json& object) {
  if (!object.is_object() && !object.is_null()) fail("the parameters are not a JSON object");
  std::vector<Parameter> parameters;
  for (const auto& member : object.items()) {
    const auto add = [&](const Json& value) {
      if (value.is_structured()) fail("the parameter {} is no number or text", printable(member.key()));
      if (value.is_null()) return;
      parameters.push_back({printable(member.key()), value.is_string() ? value.get<std::string>() : value.dump()});
    };
    if (member.value().is_array()) {
      for (const Json& item : member.value()) add(item);
    } else {
      add(member.value());
    }
  }
  return parameters;
}

// Of several values the last counts, but for `stop`.
Json write_parameters(const std::vector<Parameter>& parameters) {
  Json object = Json::object();
  for (const auto& [name, value] : parameters) {
    if (name == "stop") {
      object[name].push_back(value);
    } else {
      const Json parsed = Json::parse(value, nullptr, false);
      object[name] = parsed.is_number() || parsed.is_boolean() ? parsed : Json(value);
    }
  }
  return object;
}

// A model's answer need not be UTF-8.
std::string line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace

std::string parameters_json(const std::vector<Parameter>& parameters) { return line(write_parameters(parameters)); }

std::vector<Layer> Manifest::blobs() const {
  std::vector<Layer> all;
  const auto add = [&](const Layer& layer) {
    const auto same = [&](const Layer& other) { return other.sha256 == layer.sha256 && other.size == layer.size; };
    if (!layer.sha256.empty() && std::ranges::none_of(all, same)) all.push_back(layer);
  };
  std::ranges::for_each(layers, add);
  add(config);
  return all;
}

Manifest parse_manifest(std::string_view json) {
  try {
    return read_manifest(Json::parse(json));
  } catch (const Json::exception& error) {
    fail("{}", printable(error.what()));
  }
}

std::vector<ListedManifest> listed_manifests(std::string_view json) {
  if (json.find(R"("manifests")") == npos) return {};  // which spares a plain manifest the parsing
  const Json document = Json::parse(json, nullptr, false);
  std::vector<ListedManifest> listed;
  if (text_in(document, "mediaType") != list_media_type || !document.contains("manifests")) return listed;
  for (const Json& entry : document.at("manifests")) {
    if (std::optional<ListedManifest> found = read_list_entry(entry)) {
      listed.insert(text_in(entry, "runner") == "llamacpp" ? listed.begin() : listed.end(), *std::move(found));
    }
  }
  return listed;
}

Manifest parse_filed_manifest(std::string_view json) {
  return listed_manifests(json).empty() ? parse_manifest(json) : Manifest();
}

std::string to_json(const Manifest& manifest) {
  Json document = {{"schemaVersion", 2},
                   {"mediaType", manifest_media_type},
                   {"config", write_layer(manifest.config)},
                   {"layers", Json::array()}};
  for (const Layer& layer : manifest.layers) document["layers"].push_back(write_layer(layer));
  return document.dump() + "\n";
}

Details details_of(const gguf::Header& header) {
  return {printable(header.metadata.text("general.architecture").value_or("unknown")), parameter_size(header),
          std::string(file_type_name(header.metadata.integer("general.file_type").value_or(-1)))};
}

std::string config_json(const gguf::Header& header, std::string_view source) {
  const Details details = details_of(header);
  Json config = {{"model_format", "gguf"},
                 {"model_family", details.family},
                 {"model_families", Json::array({details.family})},
                 {"model_type", details.parameter_size},
                 {"file_type", details.quantization}};
  if (!source.empty()) config[source_key] = source;
  return config.dump() + "\n";
}

std::string source_in_config(std::string_view json) { return text_in(Json::parse(json, nullptr, false), source_key); }

Details details_in_config(std::string_view json) {
  const Json config = Json::parse(json, nullptr, false);
  return {text_in(config, "model_family"), text_in(config, "model_type"), text_in(config, "file_type")};
}

Definition definition_in_config(std::string_view json) {
  const Json config = Json::parse(json, nullptr, false);
  return {.renderer = text_in(config, "renderer"),
          .parser = text_in(config, "parser"),
          .required_version = text_in(config, "requires")};
}

std::string token_in_answer(std::string_view json) {
  const Json answer = Json::parse(json, nullptr, false);
  return text_in(answer, answer.contains("token") ? "token" : "access_token");
}

bool is_definition(const Layer& layer) {
  constexpr auto kinds =
      std::to_array<std::string_view>({"template", "prompt", "system", "license", "params", "messages"});
  return std::ranges::count(kinds, kind_of(layer)) > 0;
}

void read_definition_layer(const Layer& layer, const std::string& text, Definition& definition) {
  const std::string_view kind = kind_of(layer);
  if (kind == "template" || kind == "prompt") definition.go_template = text;
  if (kind == "system") definition.system = text;
  if (kind == "license") definition.licenses.push_back(text);
  try {
    if (kind == "params") definition.parameters = read_parameters(Json::parse(text));
    if (kind != "messages") return;
    for (const Json& message : Json::parse(text)) {
      definition.messages.push_back({lower_case(message.at("role").get<std::string>()), text_in(message, "content")});
    }
  } catch (const Json::exception& error) {
    fail("{}", printable(error.what()));
  }
}

std::vector<std::pair<std::string, std::string>> definition_layers(const Definition& definition) {
  std::vector<std::pair<std::string, std::string>> layers;
  const auto add = [&](const char* kind, const std::string& text) {
    if (!text.empty()) layers.emplace_back(std::string(layer_prefix) + kind, text);
  };
  add("template", definition.go_template.value_or(""));
  add("system", definition.system.value_or(""));
  for (const std::string& license : definition.licenses) add("license", license);
  if (!definition.parameters.empty()) add("params", parameters_json(definition.parameters));
  Json messages;
  for (const auto& [role, content] : definition.messages) messages.push_back({{"role", role}, {"content", content}});
  if (!messages.empty()) add("messages", line(messages));
  return layers;
}

std::string with_definition(std::string_view config, const Definition& definition) {
  Json json = Json::parse(config);
  if (!definition.renderer.empty()) json["renderer"] = definition.renderer;
  if (!definition.parser.empty()) json["parser"] = definition.parser;
  if (!definition.required_version.empty()) json["requires"] = definition.required_version;
  return line(json);
}

}  // namespace snug::store
