// The JSON documents of Ollama's store: a model's manifest, and the config that it points to.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "gguf/reader.h"
#include "store/definition.h"

namespace snug::store {

inline constexpr std::string_view manifest_media_type = "application/vnd.docker.distribution.manifest.v2+json";
inline constexpr std::string_view layer_prefix = "application/vnd.ollama.image.";
inline constexpr std::string_view model_media_type = "application/vnd.ollama.image.model";
inline constexpr std::string_view adapter_media_type = "application/vnd.ollama.image.adapter";
inline constexpr std::string_view projector_media_type = "application/vnd.ollama.image.projector";
inline constexpr std::string_view config_media_type = "application/vnd.docker.container.image.v1+json";

inline constexpr std::size_t max_layers = 1024;

struct Layer {
  std::string media_type;
  std::string sha256;  // 64 lower-case hex digits
  Bytes size = 0;

  bool operator==(const Layer&) const = default;
};

// Told which blob the reports of progress that follow are about.
using BlobStarted = std::function<void(const Layer&)>;

inline void ignore_blob(const Layer& /*layer*/) {}

struct Manifest {
  Layer config;
  std::vector<Layer> layers;

  // The layers and the config, each once.
  std::vector<Layer> blobs() const;
};

struct Details {
  std::string family;
  std::string parameter_size;  // "134.52M"
  std::string quantization;
};

// Throws if the text is not a manifest.
Manifest parse_manifest(std::string_view json);
std::string to_json(const Manifest& manifest);

// A name may stand for a list of manifests, one for each of Ollama's runners.
struct ListedManifest {
  std::string sha256;  // of its blob, which may be absent. Empty for one that is inline
  bool is_gguf = false;
  std::string inline_json;  // only of one for GGUF files
};

// The one for llama.cpp comes first. Empty if the text is no such list.
std::vector<ListedManifest> listed_manifests(std::string_view json);

// As `parse_manifest`, but a list is a manifest without layers.
Manifest parse_filed_manifest(std::string_view json);

// `source` is the fingerprint of the files that the model was converted from, or empty.
std::string config_json(const gguf::Header& header, std::string_view source);

Details details_of(const gguf::Header& header);

// These leave empty what the config lacks, and all if it is damaged.
std::string source_in_config(std::string_view json);
Details details_in_config(std::string_view json);
Definition definition_in_config(std::string_view json);

// What a registry gives to one who has answered its challenge. Empty if there is none.
std::string token_in_answer(std::string_view json);

// Whether the layer holds a part of the Definition. The reader throws if `text` is not such a part.
bool is_definition(const Layer& layer);
std::string parameters_json(const std::vector<Parameter>& parameters);  // as their layer holds them
void read_definition_layer(const Layer& layer, const std::string& text, Definition& definition);

// The media type and the text of each layer that the definition needs, and a config with the rest of it.
std::vector<std::pair<std::string, std::string>> definition_layers(const Definition& definition);
std::string with_definition(std::string_view config, const Definition& definition);

}  // namespace snug::store
