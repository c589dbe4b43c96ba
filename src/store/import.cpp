#include "store/import.h"

#include <algorithm>
#include <sstream>

#include "os/output_file.h"
#include "os/processor.h"
#include "store/files.h"
#include "store/staging.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// The GGUF file in the making. Beside it lies a note of how far it is known to be on the disk:
// "OUTPUT_SIZE TENSORS_DONE FILE_SIZE", and then what the source saved.
class ResumableOutput : public convert::Sink {
 public:
  ResumableOutput(const Staging& staging, Source& source, Bytes output_size)
      : source_(&source),
        output_size_(output_size),
        path_(staging.partial("converted")),
        note_(staging.partial("checkpoint")),
        file_(path_) {}

  const fs::path& path() const { return path_; }

  // Returns how many tensors an earlier run finished.
  std::uint64_t resume() {
    std::istringstream note(fs::exists(note_) ? read_small_file(note_) : "");
    Bytes output_size = 0;
    std::uint64_t tensors_done = 0;
    Bytes file_size = 0;
    note >> output_size >> tensors_done >> file_size;
    std::string saved;
    if (std::getline(note, saved, '\0') && output_size == output_size_ && file_size <= size_on_disk(path_) &&
        size_on_disk(path_) <= output_size_ && source_->restore(saved)) {
      return tensors_done;
    }
    fs::remove(note_);
    file_.resize(0);
    return 0;
  }

  void write(Bytes offset, std::span<const std::byte> bytes) override {
    file_.write(offset, bytes);
    unsaved_ += bytes.size();
  }

  void checkpoint(std::uint64_t tensors_done) override {
    if (unsaved_ < std::min(output_size_ / 16, 64 * MiB)) return;  // each one waits for the disk
    file_.sync();
    replace_file(note_, fs::path(note_) += ".new",
                 fmt::format("{} {} {}\n{}", output_size_, tensors_done, size_on_disk(path_), source_->save()));
    unsaved_ = 0;
  }

  void finish() { file_.sync(); }

 private:
  Source* source_;
  Bytes output_size_;
  Bytes unsaved_ = 0;
  fs::path path_;
  fs::path note_;
  os::OutputFile file_;
};

fs::path convert_into(const Staging& staging, Source& source, convert::Quantization quantization,
                      const Progress& progress) {
  convert::Conversion conversion(source, quantization);
  ResumableOutput output(staging, source, conversion.output_size());
  const std::uint64_t tensors_done = output.resume();
  staging.require_room(conversion.output_size() - size_on_disk(output.path()));
  conversion.run(output, tensors_done, static_cast<unsigned>(os::usable_cores()), progress);
  source.verify();
  output.finish();
  return output.path();
}

}  // namespace

Paths import_safetensors(Source& source, convert::Quantization quantization, const Layout& layout, const Name& name,
                         const Progress& progress) {
  const std::string fingerprint = source.fingerprint();
  if (auto files = layout.intact_model_files(name, fingerprint)) return *files;
  const Staging staging(layout, name, fingerprint, progress);
  if (auto files = layout.intact_model_files(name, fingerprint)) return *files;  // by the pull that we waited for
  return staging.commit({stage_conversion(staging, source, quantization, progress)}, fingerprint);
}

StagedFile stage_conversion(const Staging& staging, Source& source, convert::Quantization quantization,
                            const Progress& progress) {
  try {
    return hashed(convert_into(staging, source, quantization, progress), model_media_type, progress);
  } catch (const DamagedSource&) {
    staging.discard();
    throw;
  }
}

}  // namespace snug::store
