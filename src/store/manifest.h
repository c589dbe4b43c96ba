// The JSON documents of Ollama's store: a model's manifest, and the config that it points to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "gguf/reader.h"

namespace snug::store {

inline constexpr std::string_view model_media_type = "application/vnd.ollama.image.model";
inline constexpr std::string_view adapter_media_type = "application/vnd.ollama.image.adapter";
inline constexpr std::string_view config_media_type = "application/vnd.docker.container.image.v1+json";

struct Layer {
  std::string media_type;
  std::string sha256;  // 64 lower-case hex digits
  Bytes size = 0;

  bool operator==(const Layer&) const = default;
};

struct Manifest {
  Layer config;
  std::vector<Layer> layers;

  // The GGUF file, or its parts in order.
  std::vector<Layer> model_layers() const;
};

// Throws if the text is not a manifest.
Manifest parse_manifest(std::string_view json);
std::string to_json(const Manifest& manifest);

// `source` is the fingerprint of the files that the model was converted from, or empty.
std::string config_json(const gguf::Header& header, std::string_view source);

// Empty if the config has none, or is damaged.
std::string source_in_config(std::string_view json);

}  // namespace snug::store
