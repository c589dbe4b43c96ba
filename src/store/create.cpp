#include "store/create.h"

#include <algorithm>

#include "base/strings.h"
#include "gguf/reader.h"
#include "os/conventions.h"
#include "store/catalog.h"
#include "store/import.h"
#include "store/parameters.h"
#include "store/staging.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// Without single quotes, and with slashes for Windows's backslashes.
std::string tidied(const std::string& text, const fs::path& folder) {
  std::string written(trimmed(text));
  if (written.size() > 2 && written.front() == '\'' && written.back() == '\'')
    written = written.substr(1, written.size() - 2);
  std::error_code ignored;
  if (!fs::exists(folder / written, ignored)) std::ranges::replace(written, '\\', '/');
  return written;
}

std::string path_of(const std::string& written, const fs::path& folder) {
  return written.starts_with("~/") ? setting(os::home_variable) + written.substr(1) : (folder / written).string();
}

Reference resolve_source(const Layout& layout, const std::string& from, const fs::path& folder) {
  const std::string written = tidied(from, folder);
  const std::string path = path_of(written, folder);
  Reference found = resolve(path);
  if (std::holds_alternative<fs::path>(found) || std::holds_alternative<SafetensorsFolder>(found)) return found;
  found = resolve_name(written);
  const auto* name = std::get_if<Name>(&found);
  if (std::holds_alternative<Unknown>(found) ||
      (name != nullptr && !layout.manifest(*name) && is_meant_as_path(written, folder))) {
    fail_as_missing(path);
  }
  return found;
}

// Weights that are to be quantised are read where they lie.
std::vector<StagedFile> stage_files(const Staging& staging, const std::vector<Reference>& sources, bool copies_weights,
                                    const Progress& progress) {
  Paths weights;
  Paths others;
  for (const Reference& source : sources) {
    const auto& path = std::get<fs::path>(source);
    (sources.size() > 1 && media_type_of(path) != model_media_type ? others : weights).push_back(path);
  }
  if (weights.empty()) fail("FROM names only vision projectors or adapters, and no model");
  std::vector<StagedFile> staged;
  const std::vector<os::InputFile> parts = gguf::open(weights).parts;
  staged.reserve(parts.size() + others.size());
  for (const os::InputFile& part : parts) {
    staged.push_back(copies_weights ? stage_file(staging, part.path(), model_media_type, progress)
                                    : StagedFile{{std::string(model_media_type)}, part.path()});
  }
  for (const fs::path& path : others) staged.push_back(stage_file(staging, path, media_type_of(path), progress));
  return staged;
}

void inherit(Definition& own, Definition parent) {
  if (!own.go_template && own.renderer.empty()) own.renderer = std::move(parent.renderer);
  if (!own.go_template) own.go_template = std::move(parent.go_template);
  if (!own.system) own.system = std::move(parent.system);
  if (own.messages.empty()) own.messages = std::move(parent.messages);
  if (own.parser.empty()) own.parser = std::move(parent.parser);
  if (own.required_version.empty()) own.required_version = std::move(parent.required_version);
  override_parameters(parent.parameters, own.parameters);
  own.parameters = std::move(parent.parameters);
  for (const std::string& license : own.licenses) {
    if (std::ranges::count(parent.licenses, license) == 0) parent.licenses.push_back(license);
  }
  own.licenses = std::move(parent.licenses);
}

std::vector<StagedFile> stage_parent(const Staging& staging, const Name& parent, Definition* heir) {
  const std::optional<Manifest> manifest = staging.layout().manifest(parent);
  if (!manifest) fail("{} was deleted just now", parent.text());
  if (heir != nullptr) inherit(*heir, read_definition(staging.layout(), *manifest));
  std::vector<StagedFile> staged;
  for (const Layer& layer : manifest->layers) {
    if (is_definition(layer)) continue;
    const std::optional<fs::path> held = staging.hold(layer);
    if (!held) fail("{} is damaged: {} is missing", parent.text(), staging.layout().blob(layer).string());
    staged.push_back({layer, *held});
  }
  return staged;
}

// Ollama's client sends a folder's JSON files along with its GGUF ones.
std::vector<StagedFile> stage_blobs(const Staging& staging, const NamedBlobs& blobs) {
  std::vector<StagedFile> staged;
  for (auto [name, layer] : blobs) {
    const auto same = [&sha256 = layer.sha256](const StagedFile& file) { return file.layer.sha256 == sha256; };
    if (is_checkpoint_file(name) || std::ranges::any_of(staged, same)) continue;
    const std::optional<fs::path> held = staging.hold(layer);
    if (!held) fail("{} was deleted just now", printable(name));
    try {
      layer.media_type = media_type_of(*held);
    } catch (const Error& error) {
      fail(Failure::usage, "{}: {}", printable(name), error.what());
    }
    staged.push_back({layer, *held});
  }
  if (std::ranges::none_of(staged, [](const StagedFile& file) { return file.layer.media_type == model_media_type; })) {
    fail(Failure::usage, "the files include neither a GGUF model nor safetensors");
  }
  return staged;
}

std::string version_of(const Source& source, convert::Quantization quantization) {
  return fmt::format("{} {}", source.fingerprint(), static_cast<int>(quantization));
}

void commit(const Staging& staging, std::vector<StagedFile> staged, const Definition& definition) {
  check_stops(definition);
  const auto texts = definition_layers(definition);
  if (const std::size_t count = staged.size() + texts.size(); count > max_layers) {
    fail(Failure::usage, "with one for each licence the model would have {} layers, and the limit is {}", count,
         max_layers);
  }
  for (const auto& [media_type, text] : texts) staged.push_back(stage_text(staging, media_type, text));

  Manifest manifest;
  for (const StagedFile& file : staged) manifest.layers.push_back(file.layer);
  staged.push_back(
      stage_text(staging, std::string(config_media_type), with_definition(staging.config_of(staged, ""), definition)));
  manifest.config = staged.back().layer;
  staging.commit_manifest(staged, to_json(manifest));
}

}  // namespace

std::vector<Reference> resolve_sources(const Layout& layout, const std::vector<std::string>& from,
                                       const std::optional<fs::path>& folder) {
  if (from.empty()) fail("there is no FROM");
  std::vector<Reference> sources;
  for (const std::string& text : from) {
    sources.push_back(folder ? resolve_source(layout, text, *folder) : resolve_name(text));
    if (std::holds_alternative<Unknown>(sources.back()))
      fail(Failure::usage, "'{}' is not a model's name", printable(text));
    if (from.size() > 1 && !std::holds_alternative<fs::path>(sources.back())) {
      fail("only GGUF files can share a model, and '{}' is one of several FROMs", printable(text));
    }
  }
  return sources;
}

Paths resolve_adapters(const std::vector<std::string>& adapters, const fs::path& folder) {
  Paths paths;
  for (const std::string& text : adapters) paths.push_back(resolve_adapter(path_of(tidied(text, folder), folder)));
  return paths;
}

void assemble(const Layout& layout, const Name& name, const std::vector<Reference>& sources,
              const Quantizing& quantizing, const AdapterSources& adapters, Definition definition, bool inherits,
              const Progress& progress) {
  const auto* folder = std::get_if<SafetensorsFolder>(&sources.front());
  std::optional<FolderSource> source;
  convert::Quantization quantization = quantizing.quantization;
  if (folder != nullptr) {
    source.emplace(folder->path);
    if (!quantizing.is_asked()) quantization = folder->quantization;
  }
  const Staging staging(layout, name, source ? version_of(*source, quantization) : "", progress);

  std::vector<StagedFile> staged;
  if (source) {
    staged = {stage_conversion(staging, *source, quantization, progress)};
  } else if (const auto* parent = std::get_if<Name>(&sources.front())) {
    staged = stage_parent(staging, *parent, inherits ? &definition : nullptr);
  } else {
    staged = stage_files(staging, sources, !quantizing.is_asked(), progress);
  }
  stage_adapters(staging, adapters, staged, progress);
  if (quantizing.is_asked() && !source) quantize_staged(staging, staged, quantizing, progress);
  commit(staging, std::move(staged), definition);
}

void assemble(const Layout& layout, const Name& name, const NamedBlobs& blobs, const Quantizing& quantizing,
              const AdapterSources& adapters, const Definition& definition, const Progress& progress) {
  BlobSource source(layout, blobs);
  const Staging staging(layout, name, version_of(source, quantizing.quantization), progress);
  const bool converts = holds_safetensors(blobs);
  std::vector<StagedFile> staged =
      converts ? std::vector{stage_conversion(staging, source, quantizing.quantization, progress)}
               : stage_blobs(staging, blobs);
  stage_adapters(staging, adapters, staged, progress);
  if (quantizing.is_asked() && !converts) quantize_staged(staging, staged, quantizing, progress);
  commit(staging, std::move(staged), definition);
}

}  // namespace snug::store
