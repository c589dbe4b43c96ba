#include "store/adapters.h"

#include <algorithm>

#include "gguf/adapter.h"
#include "store/convert/file_sink.h"
#include "store/convert/peft.h"
#include "store/source.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// An adapter is small, so its conversion is not resumed.
StagedFile stage_peft(const Staging& staging, Source& source, const gguf::Header& model, const Progress& progress) {
  convert::Conversion conversion(source, model);
  staging.require_room(conversion.output_size());
  const fs::path path = staging.partial("adapter-" + source.fingerprint());
  convert::FileSink output(path);
  conversion.run(output, 0, 1, progress);
  source.verify();
  output.sync();
  return hashed(path, adapter_media_type, progress);
}

}  // namespace

fs::path resolve_adapter(const fs::path& path) {
  fs::path folder = path.filename() == convert::peft_weights ? fs::absolute(path).parent_path() : path;
  try {
    if (!fs::exists(path)) fail("there is no such file or folder");
    if (!fs::is_directory(folder)) gguf::read_adapter_header(os::InputFile(path));
  } catch (const Error& error) {
    fail(error.failure(), "ADAPTER {}: {}", path.string(), error.what());
  }
  return folder;
}

void stage_adapters(const Staging& staging, const AdapterSources& sources, std::vector<StagedFile>& staged,
                    const Progress& progress) {
  const auto is_adapter = [](const StagedFile& file) { return file.layer.media_type == adapter_media_type; };
  if (sources.paths.empty() && sources.blobs.empty() && std::ranges::none_of(staged, is_adapter)) return;
  const gguf::Header model = staging.open_model(staged).header;
  const auto add = [&](const std::string& name, const auto& stage) {
    try {
      StagedFile file = stage();
      gguf::read_adapter(gguf::read_adapter_header(os::InputFile(file.path)), 1, model);
      // `show --modelfile` names the adapter that a model built on the shown one inherits.
      const auto same = [&](const StagedFile& other) { return other.layer.sha256 == file.layer.sha256; };
      if (std::ranges::none_of(staged, same)) staged.push_back(std::move(file));
    } catch (const Error& error) {
      staging.discard();
      fail(sources.blobs.empty() ? error.failure() : Failure::usage, "{}: {}", name, error.what());
    }
  };
  for (const StagedFile& file : staged) {
    if (is_adapter(file)) add("the adapter in FROM", [&] { return file; });  // only checks it
  }
  for (const fs::path& path : sources.paths) {
    add(path.string(), [&] {
      if (!fs::is_directory(path)) return stage_file(staging, path, adapter_media_type, progress);
      FolderSource folder(path);
      return stage_peft(staging, folder, model, progress);
    });
  }
  if (holds_safetensors(sources.blobs)) {
    BlobSource blobs(staging.layout(), sources.blobs);
    return add("the adapter", [&] { return stage_peft(staging, blobs, model, progress); });
  }
  std::size_t files = 0;
  for (const auto& blob : sources.blobs) {
    if (is_checkpoint_file(blob.first)) continue;  // Ollama's client sends a folder's JSON files too
    ++files;
    add(printable(blob.first), [&] {
      const std::optional<fs::path> held = staging.hold(blob.second);
      if (!held) fail("it was deleted just now");
      return StagedFile{{std::string(adapter_media_type), blob.second.sha256, blob.second.size}, *held};
    });
  }
  if (files == 0 && !sources.blobs.empty()) fail(Failure::usage, "the adapters include neither GGUF nor safetensors");
}

}  // namespace snug::store
