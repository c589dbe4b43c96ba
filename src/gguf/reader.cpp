#include "gguf/reader.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "gguf/adapter.h"
#include "gguf/format.h"
#include "gguf/parser.h"
#include "gguf/quote.h"

namespace snug::gguf {
namespace {

constexpr std::size_t max_adapters = 16;

struct Part {
  std::string name;
  std::optional<os::InputFile> file;  // unless only its header is to be had
  Header header;
  std::uint32_t index = 0;
  std::uint32_t count = 1;
};

void read_place(Part& part) {
  const std::int64_t count = part.header.metadata.integer("split.count").value_or(1);
  // Merging the parts leaves a count of 0.
  if (count == 0 || count == 1) return;
  const std::int64_t index = part.header.metadata.integer("split.no").value_or(-1);
  if (count > max_parts) fail("the model is split into {} parts, and the limit is {}", count, max_parts);
  if (index < 0 || index >= count) fail("the header is damaged: split.no is {} and split.count {}", index, count);
  part.index = static_cast<std::uint32_t>(index);
  part.count = static_cast<std::uint32_t>(count);
}

// Collects a model's parts, within limits that hold for all of them together.
class Parts {
 public:
  void add(os::InputFile file) {
    read(file.path().string(), file);
    parts_.back().file = std::move(file);
  }

  void add(const Source& source) { read(source.name, source); }

  std::optional<Part> take_last_if(bool (*is_of_kind)(const Metadata&)) {
    if (parts_.size() == 1 || !is_of_kind(parts_.back().header.metadata)) return std::nullopt;
    Part last = std::move(parts_.back());
    parts_.pop_back();
    tensors_ -= last.header.tensors.size();
    return last;
  }

  std::uint32_t count() const { return static_cast<std::uint32_t>(parts_.size()); }

  // Nothing unless there is just one so far.
  const Part* only() const { return parts_.size() == 1 ? parts_.data() : nullptr; }

  ModelFile join() && {
    std::ranges::sort(parts_, {}, &Part::index);
    check_complete();
    ModelFile model{{std::move(parts_[0].header.metadata), {}, header_size_}, {}};
    for (Part& part : parts_) {
      for (Tensor& tensor : part.header.tensors) {
        tensor.part = part.index;
        model.header.tensors.push_back(std::move(tensor));
      }
      if (part.file) model.parts.push_back(*std::move(part.file));
    }
    std::ranges::sort(model.header.tensors, {}, &Tensor::name);
    return model;
  }

 private:
  void read(const std::string& name, const auto& file) {
    Part& part = parts_.emplace_back(Part{name});
    try {
      part.header = parse_header(file, max_header_size - header_size_);
      read_place(part);
      header_size_ += part.header.size;
      tensors_ += part.header.tensors.size();
      if (tensors_ > max_tensors) fail("the model has more than {} tensors", max_tensors);
    } catch (const Error& error) {
      fail(error.failure(), "{}: {}", part.name, error.what());
    }
    // Only the first part's keys describe the model.
    if (part.index != 0) part.header.metadata = {};
  }

  void check_complete() const {
    const std::string first = parts_[0].name;
    const std::uint32_t count = parts_[0].count;
    for (std::size_t i = 1; i < parts_.size(); ++i) {
      if (parts_[i].count != count || parts_[i].index == parts_[i - 1].index) {
        fail("{} and {} are not two parts of one model", parts_[i - 1].name, parts_[i].name);
      }
    }
    for (std::uint32_t i = 0; i < count; ++i) {
      if (i >= parts_.size() || parts_[i].index != i) fail("{}: part {} of {} is missing", first, i + 1, count);
    }
    const auto stated = count > 1 ? parts_[0].header.metadata.integer("split.tensors.count") : std::nullopt;
    if (stated && std::cmp_not_equal(*stated, tensors_)) {
      fail("{}: the parts hold {} tensors and not {}, so they are not all of one model", first, tensors_, *stated);
    }
  }

  std::vector<Part> parts_;
  Bytes header_size_ = 0;
  std::uint64_t tensors_ = 0;
};

std::string numbering(std::uint32_t index, std::uint32_t count) {
  return fmt::format("-{:05}-of-{:05}", index + 1, count);
}

os::InputFile open_part(const std::string& path, std::uint32_t index, std::uint32_t count) {
  try {
    return os::InputFile(path);
  } catch (const Error& error) {
    if (std::error_code ignored; std::filesystem::exists(path, ignored)) throw;
    fail("part {} of the model's {} is missing: {}", index + 1, count, error.what());
  }
}

void add_siblings(Parts& parts, const std::filesystem::path& path, std::uint32_t given, std::uint32_t count) {
  const std::string name = path.filename().string();
  const std::size_t at = lower_case(name).rfind(numbering(given, count));
  if (at == std::string::npos) {
    fail("{} is part {} of {}: to find the others, snug needs its name to end in {}.gguf", path.string(), given + 1,
         count, numbering(given, count));
  }
  for (std::uint32_t index = 0; index < count; ++index) {
    if (index == given) continue;
    const std::string number = fmt::format("{:05}", index + 1);
    const auto sibling = path.parent_path() / std::string(name).replace(at + 1, number.size(), number);
    parts.add(open_part(sibling.string(), index, count));
  }
}

void check_names(const std::vector<Tensor>& sorted, const std::string& path) {
  const auto twice = std::ranges::adjacent_find(sorted, {}, &Tensor::name);
  if (twice != sorted.end()) fail("{}: the header is damaged: it has the tensor {} twice", path, quote(twice->name));
}

// Sorts a model's files by their kind, and gives each tensor the number of its file.
class Files {
 public:
  explicit Files(std::size_t count) {
    if (count == 0 || count > max_parts) fail("a model has 1 to {} files, not {}", max_parts, count);
  }

  template <typename File>
  void add(File&& file) {
    parts_.add(std::forward<File>(file));
    if (std::optional<Part> adapter = parts_.take_last_if(is_adapter)) {
      adapters_.push_back(*std::move(adapter));
    } else if (std::optional<Part> projector = parts_.take_last_if(is_projector)) {
      projector_ = std::move(projector);
    }
  }

  Parts& parts() { return parts_; }

  ModelFile join(const std::string& name, std::span<const float> adapter_scales) && {
    next_part_ = parts_.count();
    model_ = std::move(parts_).join();
    if (is_adapter(model_.header.metadata)) {
      fail("{} is a LoRA adapter, and no model: give it to one with --lora, or with ADAPTER in a Modelfile", name);
    }
    if (projector_) add_projector(*projector_);
    check_names(model_.header.tensors, name);
    add_adapters(adapter_scales);
    return std::move(model_);
  }

 private:
  void append(Part& part) {
    for (Tensor& tensor : part.header.tensors) tensor.part = next_part_;
    ++next_part_;
    if (part.file) model_.parts.push_back(*std::move(part.file));
  }

  void add_projector(Part& projector) {
    append(projector);
    Header& header = model_.header;
    std::erase_if(header.tensors, [](const Tensor& tensor) { return is_projectors(tensor.name); });
    std::ranges::copy_if(projector.header.tensors, std::back_inserter(header.tensors), is_projectors, &Tensor::name);
    std::ranges::sort(header.tensors, {}, &Tensor::name);
    for (const auto& [key, value] : projector.header.metadata.entries()) {
      if (key.starts_with("clip.")) header.metadata.set_value(key, value);
    }
  }

  void add_adapters(std::span<const float> scales) {
    if (adapters_.size() > max_adapters) fail("a model may have {} adapters, not {}", max_adapters, adapters_.size());
    if (scales.size() > adapters_.size()) fail("a file that was an adapter is none now");
    std::vector<float> all_scales(adapters_.size() - scales.size(), 1);
    all_scales.insert(all_scales.end(), scales.begin(), scales.end());
    Header& header = model_.header;
    for (Part& part : adapters_) {
      append(part);
      std::ranges::sort(part.header.tensors, {}, &Tensor::name);
      check_names(part.header.tensors, part.name);
      try {
        header.adapters.push_back(read_adapter(part.header, all_scales[header.adapters.size()], header));
      } catch (const Error& error) {
        fail("{}: {}", part.name, error.what());
      }
      header.adapters.back().path = part.name;
    }
  }

  Parts parts_;
  std::optional<Part> projector_;
  std::vector<Part> adapters_;
  ModelFile model_;
  std::uint32_t next_part_ = 0;
};

}  // namespace

std::uint64_t Tensor::weights() const {
  return checked_multiply(checked_multiply(shape[0], shape[1]), checked_multiply(shape[2], shape[3]));
}

const Tensor* Header::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tensors, name, std::less<>(), &Tensor::name);
  return found != tensors.end() && found->name == name ? &*found : nullptr;
}

ModelFile open(std::span<const std::filesystem::path> paths, std::span<const float> adapter_scales) {
  Files files(paths.size());
  for (const std::filesystem::path& path : paths) files.add(os::InputFile(path));
  if (const Part* part = files.parts().only(); part != nullptr && part->count > 1) {
    add_siblings(files.parts(), paths.front(), part->index, part->count);
  }
  return std::move(files).join(paths.front().string(), adapter_scales);
}

Header read_header(const std::vector<Source>& sources, std::span<const std::filesystem::path> more,
                   std::span<const float> adapter_scales) {
  Files files(sources.size() + more.size());
  for (const Source& source : sources) files.add(source);
  for (const std::filesystem::path& path : more) files.add(os::InputFile(path));
  return std::move(files).join(sources.at(0).name, adapter_scales).header;
}

}  // namespace snug::gguf
