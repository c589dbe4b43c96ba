#include "gguf/parser.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "gguf/cursor.h"
#include "gguf/foreign.h"
#include "gguf/format.h"
#include "gguf/quote.h"

namespace snug::gguf {
namespace {

constexpr Bytes smallest_key = 13;
constexpr Bytes smallest_tensor = 24;

// No size or offset comes near this, so sums of a few cannot overflow.
constexpr std::uint64_t largest_extent = 1ULL << 56;

void check_format(const Source& file, Cursor& in) {
  std::string start(std::min<Bytes>(file.size, bytes_to_recognise), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  if (!start.starts_with(magic)) fail("{}", describe_foreign(start));
  in.read<std::uint32_t>();

  const auto version = in.read<std::uint32_t>();
  if (version == 2 || version == 3) return;
  if (version == 1) fail("the file is GGUF v1, and snug reads v2 and v3: get a newer file of the model");
  if (version == 2U << 24 || version == 3U << 24) {
    fail("the file is a big-endian GGUF, made for IBM Z: get the ordinary, little-endian one");
  }
  fail("the file is GGUF v{}, and snug reads v2 and v3", version);
}

std::uint64_t read_count(Cursor& in, std::string_view what, std::uint64_t limit, Bytes least_each) {
  const auto count = in.read<std::uint64_t>();
  if (count > limit) fail("the header is damaged: it counts {} {}, and the limit is {}", count, what, limit);
  in.require(count * least_each);
  return count;
}

std::string read_name(Cursor& in) {
  std::string name;
  in.append_to(name, read_count(in, "bytes in a name", max_name_size, 1));
  if (name.empty()) fail("the header is damaged: the name before byte {} is empty", in.position());
  return name;
}

Value read_value(Cursor& in, std::string_view key) {
  Value value;
  value.type = in.read<ValueType>();
  value.is_array = value.type == ValueType::array;
  if (value.is_array) value.type = in.read<ValueType>();
  if (value.type == ValueType::array) fail("{} is an array of arrays, which snug does not read", quote(key));
  if (value.type > ValueType::f64) {
    fail("the header is damaged: {} has the unknown type {}", quote(key), static_cast<std::uint32_t>(value.type));
  }

  const bool is_text = value.type == ValueType::text;
  const Bytes least_each = is_text ? sizeof(std::uint64_t) : width(value.type);
  const std::uint64_t count = value.is_array ? read_count(in, "elements in an array", max_array_length, least_each) : 1;
  if (!is_text) {
    in.append_to(value.bytes, count * least_each);
    return value;
  }
  value.text_ends.reserve(count);
  for (std::uint64_t i = 0; i < count; ++i) {
    in.append_to(value.bytes, in.read<std::uint64_t>());
    value.text_ends.push_back(static_cast<std::uint32_t>(value.bytes.size()));
  }
  return value;
}

Type read_type(Cursor& in, std::string_view tensor) {
  const auto number = in.read<std::uint32_t>();
  for (const TypeInfo& type : all_types()) {
    if (static_cast<std::uint32_t>(type.type) == number) return type.type;
  }
  const std::string_view name = unsupported_type_name(number);
  fail("tensor {} has the type {}, which snug does not read. Get the model in another quantisation: snug reads {}",
       quote(tensor), name.empty() ? fmt::format("number {}", number) : std::string(name),
       comma_separated(all_types(), &TypeInfo::name));
}

void read_shape(Cursor& in, Tensor& tensor) {
  const auto dimensions = in.read<std::uint32_t>();
  if (dimensions > tensor.shape.size()) {
    fail("the header is damaged: tensor {} has {} dimensions", quote(tensor.name), dimensions);
  }
  std::uint64_t weights = 1;
  for (std::uint64_t& length : std::span(tensor.shape).first(dimensions)) {
    length = in.read<std::uint64_t>();
    if (length == 0 || length > largest_extent / weights) {
      fail("the header is damaged: tensor {} has a dimension of {}", quote(tensor.name), length);
    }
    weights *= length;
  }
}

Tensor read_tensor(Cursor& in, Bytes step) {
  Tensor tensor{.name = read_name(in)};
  read_shape(in, tensor);
  tensor.type = read_type(in, tensor.name);
  const TypeInfo& type = info(tensor.type);
  if (tensor.shape[0] % type.block_weights != 0) {
    fail("the header is damaged: tensor {} has rows of {} weights, but {} comes in blocks of {}", quote(tensor.name),
         tensor.shape[0], type.name, type.block_weights);
  }
  tensor.size = byte_size(tensor.type, tensor.weights());
  tensor.offset = in.read<std::uint64_t>();
  if (tensor.offset > largest_extent) {
    fail("the header is damaged: tensor {} has the offset {}", quote(tensor.name), tensor.offset);
  }
  if (tensor.offset % step != 0) {
    fail("the header is damaged: tensor {} is not aligned to {} bytes", quote(tensor.name), step);
  }
  return tensor;
}

void check_extents(std::vector<Tensor>& tensors, Bytes file_size) {
  std::ranges::sort(tensors, {}, &Tensor::offset);
  for (std::size_t i = 1; i < tensors.size(); ++i) {
    const Tensor& before = tensors[i - 1];
    if (before.offset + before.size > tensors[i].offset) {
      fail("the header is damaged: tensors {} and {} overlap", quote(before.name), quote(tensors[i].name));
    }
  }
  const Bytes end = tensors.empty() ? 0 : tensors.back().offset + tensors.back().size;
  if (end > file_size) {
    fail("the file is {} bytes short (it has {} of {}): download it again", end - file_size, file_size, end);
  }
}

}  // namespace

Header parse_header(const os::InputFile& file, Bytes size_limit, std::optional<Bytes> final_size) {
  const auto read = [&file](Bytes offset, std::span<std::byte> into) { file.read(offset, into); };
  return parse_header(Source{.size = file.size(), .read = read}, size_limit, final_size);
}

Header parse_header(const Source& file, Bytes size_limit, std::optional<Bytes> final_size) {
  Cursor in(file, size_limit);
  check_format(file, in);
  const std::uint64_t tensors = read_count(in, "tensors", max_tensors, smallest_tensor);
  const std::uint64_t keys = read_count(in, "keys", max_keys, smallest_key);

  Header header;
  for (std::uint64_t i = 0; i < keys; ++i) {
    const std::string key = read_name(in);
    if (header.metadata.contains(key)) fail("the header is damaged: it has the key {} twice", quote(key));
    header.metadata.set_value(key, read_value(in, key));
  }

  const Bytes step = alignment(header.metadata);
  for (std::uint64_t i = 0; i < tensors; ++i) header.tensors.push_back(read_tensor(in, step));
  header.size = in.position();
  for (Tensor& tensor : header.tensors) tensor.offset += round_up(header.size, step);
  check_extents(header.tensors, final_size.value_or(file.size));
  return header;
}

}  // namespace snug::gguf
