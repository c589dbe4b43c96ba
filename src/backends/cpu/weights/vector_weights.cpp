#include "backends/cpu/weights/vector_weights.h"

#include <algorithm>
#include <array>

namespace snug::cpu {
namespace {

Bytes size_of(const graph::Weight& weight) {
  return weight.use == graph::Use::vector ? round_up(sizeof(float) * weight.columns, 64) : 0;
}

}  // namespace

Bytes VectorWeights::size(const graph::Graph& model) {
  Bytes size = 0;
  for (const graph::Weight& weight : model.weights) size += size_of(weight);
  return size;
}

VectorWeights::VectorWeights(const graph::Graph& model, std::span<const os::InputFile> files, memory::Ledger& ledger)
    : buffer_(ledger.allocate(memory::Tag::weights, size(model))), vectors_(model.weights.size()) {
  std::byte* next = buffer_.data();
  for (std::size_t id = 0; id < vectors_.size(); ++id) {
    const graph::Weight& weight = model.weights[id];
    if (weight.use != graph::Use::vector) continue;
    vectors_[id] = {reinterpret_cast<float*>(next), static_cast<std::size_t>(weight.columns)};
    read_row_from_file(files, weight, 0, vectors_[id]);
    next += size_of(weight);
  }
}

void read_row_from_file(std::span<const os::InputFile> files, const graph::Weight& weight, int row,
                        std::span<float> numbers) {
  constexpr std::size_t columns_at_once = 4096;
  std::array<std::byte, sizeof(float) * columns_at_once> blocks;
  const os::InputFile& file = files[weight.experts[0].part];
  const Bytes start = weight.experts[0].offset + weight.row_bytes() * row;
  for (std::size_t first = 0; first < numbers.size(); first += columns_at_once) {
    const std::span<float> some = numbers.subspan(first, std::min(columns_at_once, numbers.size() - first));
    file.read(start + gguf::byte_size(weight.type, first), {blocks.data(), gguf::byte_size(weight.type, some.size())});
    gguf::dequantize(weight.type, blocks.data(), some);
  }
  file.check_unchanged();
}

}  // namespace snug::cpu
