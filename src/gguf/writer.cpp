#include "gguf/writer.h"

#include "gguf/format.h"

namespace snug::gguf {
namespace {

template <typename T>
void put(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_text(std::string& out, std::string_view text) {
  put<std::uint64_t>(out, text.size());
  out += text;
}

void put_value(std::string& out, const Value& value) {
  if (value.is_array) put(out, ValueType::array);
  put(out, value.type);
  if (value.is_array) put<std::uint64_t>(out, value.count());
  if (value.type != ValueType::text) out += value.bytes;
  for (std::size_t i = 0; i < value.text_ends.size(); ++i) put_text(out, value.text(i));
}

void put_tensor(std::string& out, const Tensor& tensor) {
  std::uint32_t dimensions = 4;
  while (dimensions > 1 && tensor.shape.at(dimensions - 1) == 1) --dimensions;
  put_text(out, tensor.name);
  put(out, dimensions);
  for (const std::uint64_t length : std::span(tensor.shape).first(dimensions)) put(out, length);
  put(out, tensor.type);
  put(out, tensor.offset);
}

}  // namespace

Layout lay_out(const Metadata& metadata, std::span<Tensor> tensors) {
  std::string header(magic);
  put<std::uint32_t>(header, 3);
  put<std::uint64_t>(header, tensors.size());
  put<std::uint64_t>(header, metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    put_text(header, key);
    put_value(header, value);
  }

  const Bytes step = alignment(metadata);
  Bytes data_size = 0;
  for (Tensor& tensor : tensors) {
    tensor.offset = data_size;
    tensor.size = byte_size(tensor.type, tensor.weights());
    data_size = checked_add(data_size, round_up(tensor.size, step));
    put_tensor(header, tensor);
  }

  header.resize(round_up(header.size(), step));
  for (Tensor& tensor : tensors) tensor.offset += header.size();
  const Bytes file_size = checked_add(header.size(), data_size);
  return {std::move(header), file_size};
}

}  // namespace snug::gguf
