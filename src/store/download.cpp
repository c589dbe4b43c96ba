#include "store/download.h"

#include <algorithm>
#include <memory>

#include "chat/chat_template.h"
#include "store/files.h"
#include "store/parameters.h"
#include "store/sha256.h"
#include "store/staging.h"
#include "store/text.h"
#include "store/transfer.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// `files` are where `layers` come from. Room is checked for all before any is fetched.
std::vector<StagedFile> stage(const Staging& staging, const std::vector<Layer>& layers,
                              const std::vector<RemoteFile>& files, const Progress& progress,
                              const BlobStarted& started) {
  std::vector<StagedFile> staged;
  std::vector<std::size_t> wanted;
  Bytes missing = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::optional<fs::path> held = staging.hold(layers[i]);
    staged.push_back({layers[i], held.value_or(staging.partial(std::to_string(i)))});
    if (held) continue;
    missing = checked_add(missing, prepare_to_fetch(files[i], staged[i].path));
    wanted.push_back(i);
  }
  staging.require_room(missing);
  for (const std::size_t i : wanted) {
    started(layers[i]);
    staged[i].layer.sha256 = fetch_verified(files[i], staged[i].path, progress);
  }
  return staged;
}

Manifest usable_manifest(const Name& name, std::string_view json) {
  Manifest manifest;
  try {
    manifest = parse_manifest(json);
  } catch (const Error& error) {
    fail("cannot pull {}: the answer is not a manifest in Ollama's format: {}", name.text(), error.what());
  }
  if (std::ranges::count(manifest.layers, model_media_type, &Layer::media_type) == 0) {
    fail("{} has no GGUF file, so it was not pulled", name.text());
  }
  for (const Layer& layer : manifest.blobs()) {
    if (layer.size <= MiB || !(is_definition(layer) || layer == manifest.config)) continue;
    fail("cannot pull {}: its layer {} is larger than 1 MiB", name.text(), printable(layer.media_type));
  }
  return manifest;
}

// A model that could not be run must not take the place of one that can.
void check_definition(const Staging& staging, const Name& name, const std::vector<StagedFile>& files) {
  try {
    Definition definition;
    for (const auto& [layer, path] : files) {
      if (is_definition(layer)) read_definition_layer(layer, read_small_file(path), definition);
    }
  } catch (const Error& error) {
    staging.discard();
    fail_as_not_kept(name.text(), error);
  }
}

struct DefinitionFile {
  Layer layer;
  std::string text;
};

// An author's slip in such a file must not keep anyone from the weights.
bool is_usable(const DefinitionFile& file) {
  Definition definition;
  try {
    read_definition_layer(file.layer, file.text, definition);
    check_stops(definition);
    if (definition.go_template) static_cast<void>(chat::ChatTemplate(*definition.go_template));
  } catch (const Error&) {
    return false;
  }
  return !definition.go_template || definition.go_template->find("{%") == std::string::npos;  // which is Jinja
}

// The files that the Hub serves to Ollama as the layers of the same names.
std::vector<DefinitionFile> fetch_definition(Hub& hub) {
  std::vector<DefinitionFile> found;
  for (const char* kind : {"template", "system", "params"}) {
    const auto file = std::ranges::find(hub.files(), kind, &HubFile::path);
    if (file == hub.files().end() || file->size == 0 || file->size > MiB) continue;
    std::string text;
    hub.stream(*file, 0, file->size, [&](std::span<const std::byte> piece) {
      text.append(reinterpret_cast<const char*>(piece.data()), piece.size());
    });
    found.push_back({{std::string(layer_prefix) + kind, sha256_hex(text), text.size()}, text});
    if (!is_usable(found.back())) found.pop_back();
  }
  return found;
}

bool has_layers(const Layout& layout, const Name& name, const std::vector<DefinitionFile>& files) {
  const Manifest manifest = layout.manifest(name).value_or(Manifest());
  return std::ranges::all_of(files, [&](const DefinitionFile& file) {
    return std::ranges::count(manifest.layers, file.layer) > 0 && layout.has_blob(file.layer);
  });
}

}  // namespace

Paths download(Hub& hub, std::vector<HubFile> files, const std::optional<HubFile>& projector, const Layout& layout,
               const Name& name, const Progress& progress, const BlobStarted& started) {
  std::string version;
  std::vector<Layer> layers;
  std::vector<RemoteFile> sources;
  Paths blobs;
  if (projector) files.push_back(*projector);
  for (const HubFile& file : files) {
    version += file.version + "\n";
    const bool is_projector = projector && &file == &files.back();
    layers.push_back({std::string(is_projector ? projector_media_type : model_media_type), file.sha256, file.size});
    sources.push_back({printable(file.path.substr(file.path.rfind('/') + 1)), file.size, file.sha256, true,
                       [&hub, &file](std::function<void()> waiting) { return hub.connect(file, std::move(waiting)); }});
    blobs.push_back(layout.blob(layers.back()));
  }
  const std::vector<DefinitionFile> definition = fetch_definition(hub);
  if (layout.intact_model_files(name) == blobs && has_layers(layout, name, definition)) return blobs;

  const Staging staging(layout, name, version, progress);
  std::vector<StagedFile> staged = stage(staging, layers, sources, progress, started);
  for (const auto& [layer, text] : definition) staged.push_back(stage_text(staging, layer.media_type, text));
  return staging.commit(staged, "");
}

Paths download(const Remote& remote, const Layout& layout, const Progress& progress, const BlobStarted& started) {
  const Name& name = remote.name;
  const auto looking_up = [&] { progress("looking up " + name.text(), 0, 0); };
  looking_up();
  Registry registry(remote, looking_up);
  const std::string json = registry.manifest();
  const std::vector<Layer> layers = usable_manifest(name, json).blobs();

  std::string version;
  std::vector<RemoteFile> sources;
  for (const Layer& layer : layers) {
    const bool is_model = layer.media_type == model_media_type;
    if (is_model) version += layer.sha256;  // a new template is no reason to drop half of the weights
    const auto connect = [&registry, &layer](std::function<void()> waiting) -> Stream {
      return
          [&layer, own = std::make_shared<Registry>(registry, std::move(waiting))](
              Bytes offset, Bytes size, const Receiver& receive) { return own->stream(layer, offset, size, receive); };
    };
    sources.push_back({layer.sha256.substr(0, 12), layer.size, layer.sha256, is_model, connect});
  }
  const Staging staging(layout, name, version, progress);
  const std::vector<StagedFile> staged = stage(staging, layers, sources, progress, started);
  check_definition(staging, name, staged);
  return staging.commit_manifest(staged, json);
}

}  // namespace snug::store
