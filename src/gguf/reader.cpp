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

void add_adapters(ModelFile& model, std::vector<Part> adapters, std::span<const float> scales) {
  if (adapters.size() > max_adapters) fail("a model may have {} adapters, not {}", max_adapters, adapters.size());
  if (scales.size() > adapters.size()) fail("a file that was an adapter is none now");
  std::vector<float> all_scales(adapters.size() - scales.size(), 1);
  all_scales.insert(all_scales.end(), scales.begin(), scales.end());
  for (Part& part : adapters) {
    const std::string path = part.name;
    for (Tensor& tensor : part.header.tensors) tensor.part = static_cast<std::uint32_t>(model.parts.size());
    std::ranges::sort(part.header.tensors, {}, &Tensor::name);
    check_names(part.header.tensors, path);
    try {
      model.header.adapters.push_back(
          read_adapter(part.header, all_scales[model.header.adapters.size()], model.header));
    } catch (const Error& error) {
      fail("{}: {}", path, error.what());
    }
    model.header.adapters.back().path = path;
    model.parts.push_back(*std::move(part.file));
  }
}

void add_projector(ModelFile& model, Part projector) {
  Header& header = model.header;
  std::erase_if(header.tensors, [](const Tensor& tensor) { return is_projectors(tensor.name); });
  for (Tensor& tensor : projector.header.tensors) {
    tensor.part = static_cast<std::uint32_t>(model.parts.size());
    if (is_projectors(tensor.name)) header.tensors.push_back(std::move(tensor));
  }
  std::ranges::sort(header.tensors, {}, &Tensor::name);
  for (const auto& [key, value] : projector.header.metadata.entries()) {
    if (key.starts_with("clip.")) header.metadata.set_value(key, value);
  }
  model.parts.push_back(*std::move(projector.file));
}

}  // namespace

std::uint64_t Tensor::weights() const {
  return checked_multiply(checked_multiply(shape[0], shape[1]), checked_multiply(shape[2], shape[3]));
}

const Tensor* Header::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tensors, name, std::less<>(), &Tensor::name);
  return found != tensors.end() && found->name == name ? &*found : nullptr;
}

ModelFile open(std::span<const std::filesystem::path> paths, std::span<const float> adapter_scales) {
  if (paths.empty() || paths.size() > max_parts) fail("a model has 1 to {} files, not {}", max_parts, paths.size());
  Parts parts;
  std::vector<Part> adapters;
  std::optional<Part> projector;
  for (const std::filesystem::path& path : paths) {
    parts.add(os::InputFile(path));
    if (std::optional<Part> adapter = parts.take_last_if(is_adapter)) {
      adapters.push_back(*std::move(adapter));
    } else if (std::optional<Part> last = parts.take_last_if(is_projector)) {
      projector = std::move(last);
    }
  }
  if (const Part* part = parts.only(); part != nullptr && part->count > 1) {
    add_siblings(parts, paths.front(), part->index, part->count);
  }
  ModelFile model = std::move(parts).join();
  if (is_adapter(model.header.metadata)) {
    fail("{} is a LoRA adapter, and no model: give it to one with --lora, or with ADAPTER in a Modelfile",
         paths[0].string());
  }
  if (projector) add_projector(model, *std::move(projector));
  check_names(model.header.tensors, paths[0].string());
  add_adapters(model, std::move(adapters), adapter_scales);
  return model;
}

Header read_header(const std::vector<Source>& sources) {
  if (sources.empty() || sources.size() > max_parts) {
    fail("a model has 1 to {} files, not {}", max_parts, sources.size());
  }
  Parts parts;
  for (const Source& source : sources) parts.add(source);
  Header header = std::move(parts).join().header;
  check_names(header.tensors, sources.front().name);
  return header;
}

}  // namespace snug::gguf
