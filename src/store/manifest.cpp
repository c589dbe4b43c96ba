#include "store/manifest.h"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

using Json = nlohmann::json;

constexpr std::string_view digest_prefix = "sha256:";
constexpr const char* source_key = "converted_from";

Layer read_layer(const Json& json) {
  const auto digest = json.at("digest").get<std::string>();
  if (!digest.starts_with(digest_prefix) || !is_sha256_hex(digest.substr(digest_prefix.size()))) {
    fail("'{}' is not a SHA-256 digest", printable(digest));
  }
  if (!json.at("size").is_number_unsigned()) fail("a layer's size is not a count of bytes");
  return {json.at("mediaType").get<std::string>(), digest.substr(digest_prefix.size()), json.at("size").get<Bytes>()};
}

Json write_layer(const Layer& layer) {
  return {{"mediaType", layer.media_type}, {"digest", std::string(digest_prefix) + layer.sha256}, {"size", layer.size}};
}

std::string_view file_type_name(std::int64_t file_type) {
  static constexpr auto names = std::to_array<std::pair<int, std::string_view>>({
      {0, "F32"},     {1, "F16"},     {2, "Q4_0"},    {3, "Q4_1"},    {7, "Q8_0"},    {8, "Q5_0"},    {9, "Q5_1"},
      {10, "Q2_K"},   {11, "Q3_K_S"}, {12, "Q3_K_M"}, {13, "Q3_K_L"}, {14, "Q4_K_S"}, {15, "Q4_K_M"}, {16, "Q5_K_S"},
      {17, "Q5_K_M"}, {18, "Q6_K"},   {21, "Q2_K_S"}, {25, "IQ4_NL"}, {30, "IQ4_XS"}, {32, "BF16"},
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

}  // namespace

std::vector<Layer> Manifest::model_layers() const {
  std::vector<Layer> models = layers;
  std::erase_if(models, [](const Layer& layer) { return layer.media_type != model_media_type; });
  return models;
}

Manifest parse_manifest(std::string_view json) {
  try {
    const Json document = Json::parse(json);
    if (document.at("schemaVersion") != 2) fail("its schemaVersion is not 2");
    Manifest manifest = {read_layer(document.at("config")), {}};
    for (const Json& layer : document.at("layers")) manifest.layers.push_back(read_layer(layer));
    return manifest;
  } catch (const Json::exception& error) {
    fail("{}", printable(error.what()));
  }
}

std::string to_json(const Manifest& manifest) {
  Json document = {{"schemaVersion", 2},
                   {"mediaType", "application/vnd.docker.distribution.manifest.v2+json"},
                   {"config", write_layer(manifest.config)},
                   {"layers", Json::array()}};
  for (const Layer& layer : manifest.layers) document["layers"].push_back(write_layer(layer));
  return document.dump() + "\n";
}

std::string config_json(const gguf::Header& header, std::string_view source) {
  const std::string family = printable(header.metadata.text("general.architecture").value_or("unknown"));
  Json config = {{"model_format", "gguf"},
                 {"model_family", family},
                 {"model_families", Json::array({family})},
                 {"model_type", parameter_size(header)},
                 {"file_type", file_type_name(header.metadata.integer("general.file_type").value_or(-1))}};
  if (!source.empty()) config[source_key] = source;
  return config.dump() + "\n";
}

std::string source_in_config(std::string_view json) {
  const Json config = Json::parse(json, nullptr, false);
  const auto source = config.find(source_key);
  return source != config.end() && source->is_string() ? source->get<std::string>() : "";
}

}  // namespace snug::store
