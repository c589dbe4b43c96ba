#include "store/quantize.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "gguf/writer.h"
#include "os/output_file.h"
#include "store/convert/file_sink.h"
#include "store/convert/mix.h"
#include "store/convert/transcoder.h"
#include "store/files.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// Blocks do not depend on each other, so a tensor of any shape is taken as rows of up to this many weights.
constexpr std::uint64_t longest_row = 4096;

bool is_rounded(gguf::Type type) { return gguf::info(type).block_weights > 1; }

class Quantizer {
 public:
  Quantizer(const Paths& files, const Quantizing& how) : model_(gguf::open(files)), threads_(how.threads) {
    if (sources().empty()) fail("{} holds no weights", files.front().string());
    const convert::Mix& mix = convert::mix_of(how.quantization);
    const convert::Mixer mixer(mix, model_.header.metadata, model_.header.find("output.weight") == nullptr);
    std::ranges::sort(model_.header.tensors, {},
                      [](const auto& tensor) { return std::pair(tensor.part, tensor.offset); });

    targets_ = sources();
    const gguf::Tensor* rounded_twice = nullptr;
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      const gguf::Tensor& source = sources()[i];
      // Such weights were trained in that type, so no other is more precise.
      if (source.type == gguf::Type::mxfp4 && is_rounded(mix.usual_type)) continue;
      targets_[i].type = mixer.type_for(source).value_or(source.type);
      if (is_rounded(source.type) && targets_[i].type != source.type) rounded_twice = &source;
    }
    if (rounded_twice != nullptr) {
      how.warn(
          fmt::format("the model is already quantised, with tensors in {}, so the result is worse than a {} made from "
                      "16-bit weights",
                      gguf::info(rounded_twice->type).name, mix.name));
    }

    gguf::Metadata metadata;
    for (const auto& [key, value] : model_.header.metadata.entries()) {
      if (!key.starts_with("split.")) metadata.set_value(key, value);
    }
    model_.header.metadata = {};
    convert::label(metadata, mix);
    layout_ = gguf::lay_out(metadata, targets_);
  }

  Bytes output_size() const { return layout_.file_size; }

  void write(const fs::path& path, const Progress& progress) const {
    convert::FileSink sink(path);
    sink.write(0, std::as_bytes(std::span(layout_.header)));
    convert::Transcoder transcoder(sink, threads_);
    Bytes total = 0;
    for (const gguf::Tensor& source : sources()) total += source.size;
    Bytes before = 0;
    for (std::size_t i = 0; i < targets_.size(); before += sources()[i++].size) {
      const gguf::Tensor& source = sources()[i];
      const convert::Job job = job_for(i);
      Bytes done = 0;
      read_in_pieces(model_.parts[source.part], source.offset, source.size, [&](std::span<const std::byte> piece) {
        for (const Bytes end = done + piece.size(); done < end;)
          done += transcoder.feed(job, done, piece.last(end - done));
        progress("quantising", before + done, total);
      });
    }
    for (const os::InputFile& part : model_.parts) part.check_unchanged();
    sink.sync();
  }

  const std::vector<os::InputFile>& parts() const { return model_.parts; }

 private:
  const std::vector<gguf::Tensor>& sources() const { return model_.header.tensors; }

  convert::Job job_for(std::size_t index) const {
    const gguf::Tensor& source = sources()[index];
    const gguf::Tensor& target = targets_[index];
    const std::uint64_t row = std::gcd(source.weights(), longest_row);
    const Bytes next = index + 1 < targets_.size() ? targets_[index + 1].offset : layout_.file_size;
    return {.name = printable(source.name),
            .source = {.type = source.type, .shape = {source.weights() / row, row}, .size = source.size},
            .type = target.type,
            .offset = target.offset,
            .padding = next - target.offset - target.size};
  }

  gguf::ModelFile model_;  // with its tensors in the files' order
  unsigned threads_;
  std::vector<gguf::Tensor> targets_;
  gguf::Layout layout_;
};

bool holds_model_weights(const fs::path& path) {
  try {
    return media_type_of(path) == model_media_type;
  } catch (const Error&) {
    return true;  // opening it as a model names the fault and the file
  }
}

void refuse_to_overwrite(const fs::path& output, const fs::path& input) {
  std::error_code ignored;
  if (!fs::equivalent(output, input, ignored)) return;
  fail(Failure::usage, "{} is a file of the model itself: name another output", output.string());
}

}  // namespace

void quantize_to_file(const Paths& files, const fs::path& output, const Quantizing& how, const Progress& progress) {
  std::error_code ignored;
  if (!output.has_filename() || (fs::exists(output, ignored) && !fs::is_regular_file(output, ignored))) {
    fail(Failure::usage, "the output '{}' must be a file", output.string());
  }
  const fs::path folder = output.has_parent_path() ? output.parent_path() : ".";
  if (!fs::is_directory(folder, ignored))
    fail("cannot write {}: there is no folder {}", output.string(), folder.string());
  Paths weights;
  std::ranges::copy_if(files, std::back_inserter(weights), holds_model_weights);
  if (weights.empty()) fail("{} is a projector or an adapter, and snug quantises only models", files.front().string());

  const Quantizer quantizer(weights, how);
  const fs::path partial = fs::path(output) += ".snug-partial";
  for (const fs::path& written : {output, partial}) {
    for (const fs::path& file : files) refuse_to_overwrite(written, file);
    for (const os::InputFile& part : quantizer.parts()) refuse_to_overwrite(written, part.path());
  }
  // The lock removes its file, and so what a failure leaves.
  const os::FileLock lock(partial, [&] { fail("another snug is writing {}", output.string()); });
  if (const Bytes room = os::free_space(folder); room + size_on_disk(partial) < quantizer.output_size()) {
    fail("{} would take {}, and its disk has {} free", output.string(), format_bytes(quantizer.output_size()),
         format_bytes(room));
  }
  quantizer.write(partial, progress);
  os::move_into_place(partial, folder / output.filename());
}

void quantize_staged(const Staging& staging, std::vector<StagedFile>& files, const Quantizing& how,
                     const Progress& progress) {
  const auto is_weights = [](const StagedFile& file) { return file.layer.media_type == model_media_type; };
  Paths weights;
  for (const StagedFile& file : files) {
    if (is_weights(file)) weights.push_back(file.path);
  }
  try {
    const Quantizer quantizer(weights, how);
    const fs::path path = staging.partial("quantised");
    fs::remove(path);
    staging.require_room(quantizer.output_size());
    quantizer.write(path, progress);
    std::erase_if(files, is_weights);
    files.insert(files.begin(), hashed(path, model_media_type, progress));
  } catch (...) {
    staging.discard();  // nothing of it could be resumed
    throw;
  }
}

}  // namespace snug::store
