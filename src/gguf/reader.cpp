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

// `parts` are in order, and hold `tensors` together.
void check_complete(const std::vector<Part>& parts, std::uint64_t tensors) {
  const Part& first = parts.front();
  for (std::size_t i = 1; i < parts.size(); ++i) {
    if (parts[i].count != first.count || parts[i].index == parts[i - 1].index) {
      fail("{} and {} are not two parts of one model", parts[i - 1].name, parts[i].name);
    }
  }
  for (std::uint32_t i = 0; i < first.count; ++i) {
    if (i >= parts.size() || parts[i].index != i) fail("{}: part {} of {} is missing", first.name, i + 1, first.count);
  }
  const auto stated = first.count > 1 ? first.header.metadata.integer("split.tensors.count") : std::nullopt;
  if (stated && std::cmp_not_equal(*stated, tensors)) {
    fail("{}: the parts hold {} tensors and not {}, so they are not all of one model", first.name, tensors, *stated);
  }
}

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

void check_names(const std::vector<Tensor>& sorted, const std::string& path) {
  const auto twice = std::ranges::adjacent_find(sorted, {}, &Tensor::name);
  if (twice != sorted.end()) fail("{}: the header is damaged: it has the tensor {} twice", path, quote(twice->name));
}

// Collects a model's files, within limits that hold for all of them together, and gives each tensor its file's number.
class Files {
 public:
  explicit Files(std::size_t count) {
    if (count == 0 || count > max_parts) fail("a model has 1 to {} files, not {}", max_parts, count);
  }

  void add(const Source& source) { sort_in(read(source.name, source)); }
  void add(os::InputFile file) { sort_in(read(std::move(file))); }

  // If the weights so far are one part of several, the one at `path`, adds the others from beside it.
  void add_siblings(const std::filesystem::path& path) {
    const std::uint32_t given = weights_.front().index;
    const std::uint32_t count = weights_.front().count;
    if (weights_.size() > 1 || count == 1) return;
    const std::string name = path.filename().string();
    const std::size_t at = lower_case(name).rfind(numbering(given, count));
    if (at == npos) {
      fail("{} is part {} of {}: to find the others, snug needs its name to end in {}.gguf", path.string(), given + 1,
           count, numbering(given, count));
    }
    for (std::uint32_t index = 0; index < count; ++index) {
      if (index == given) continue;
      const std::string number = fmt::format("{:05}", index + 1);
      const auto sibling = path.parent_path() / std::string(name).replace(at + 1, number.size(), number);
      add_weights(read(open_part(sibling.string(), index, count)));
    }
  }

  ModelFile join(const std::string& name, std::span<const float> adapter_scales) && {
    join_weights();
    if (is_adapter(model_.header.metadata)) {
      fail("{} is a LoRA adapter, and no model: give it to one with --lora, or with ADAPTER in a Modelfile", name);
    }
    if (projector_) add_projector(*projector_);
    check_names(model_.header.tensors, name);
    add_adapters(adapter_scales);
    return std::move(model_);
  }

 private:
  Part read(const std::string& name, const auto& file) {
    Part part{name};
    try {
      part.header = parse_header(file, max_header_size - header_size_);
      read_place(part);
      if (tensors_ + part.header.tensors.size() > max_tensors) fail("the model has more than {} tensors", max_tensors);
    } catch (const Error& error) {
      fail(error.failure(), "{}: {}", name, error.what());
    }
    header_size_ += part.header.size;
    // Only the first part's keys describe the model.
    if (part.index != 0) part.header.metadata = {};
    return part;
  }

  Part read(os::InputFile file) {
    Part part = read(file.path().string(), file);
    part.file = std::move(file);
    return part;
  }

  // The first file is taken for weights, whatever it holds.
  void sort_in(Part part) {
    if (!weights_.empty() && is_adapter(part.header.metadata)) {
      adapters_.push_back(std::move(part));
    } else if (!weights_.empty() && is_projector(part.header.metadata)) {
      projector_ = std::move(part);
    } else {
      add_weights(std::move(part));
    }
  }

  void add_weights(Part part) {
    tensors_ += part.header.tensors.size();
    weights_.push_back(std::move(part));
  }

  void append(Part& part) {
    for (Tensor& tensor : part.header.tensors) tensor.part = next_part_;
    ++next_part_;
    if (part.file) model_.parts.push_back(*std::move(part.file));
  }

  void join_weights() {
    std::ranges::sort(weights_, {}, &Part::index);
    check_complete(weights_, tensors_);
    Header& header = model_.header;
    header.metadata = std::move(weights_.front().header.metadata);
    header.size = header_size_;
    for (Part& part : weights_) {
      append(part);
      std::ranges::move(part.header.tensors, std::back_inserter(header.tensors));
    }
    std::ranges::sort(header.tensors, {}, &Tensor::name);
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

  std::vector<Part> weights_;
  std::optional<Part> projector_;
  std::vector<Part> adapters_;
  Bytes header_size_ = 0;
  std::uint64_t tensors_ = 0;  // in `weights_`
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
  files.add_siblings(paths.front());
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
