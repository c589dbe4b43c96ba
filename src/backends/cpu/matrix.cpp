#include "backends/cpu/matrix.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/kernels/formats.h"
#include "base/error.h"

namespace snug::cpu {
namespace {

template <class... Types>
const Format& find_format(gguf::Type type, TypeList<Types...> /*types*/) {
  static constexpr std::array formats = {Types::format...};
  const auto* format = std::ranges::find(formats, type, &Format::type);
  SNUG_ASSERT(format != formats.end());
  return *format;
}

const Format& format_of(gguf::Type type) { return find_format(type, AllTypes{}); }

// Calls `visit.operator()<size>(offset in a row, offset of row 0's copy in the panel)` for each field of some blocks.
template <class Visit>
void for_each_field(const Format& format, int columns, const Visit& visit) {
  const std::size_t words_at = format.halves_last ? 0 : 2 * format.halves;
  const std::size_t halves_at = format.halves_last ? 4 * format.words : 0;
  const std::size_t words = format.words;
  const std::size_t halves = format.halves;
  const std::size_t block_bytes = format.bytes();
  const std::size_t end = columns / format.weights * block_bytes;
  for (std::size_t block = 0; block < end; block += block_bytes) {
    for (std::size_t i = 0; i < words; ++i) {
      visit.template operator()<4>(block + words_at + 4 * i, (block + 4 * i) * panel_rows);
    }
    for (std::size_t i = 0; i < halves; ++i) {
      visit.template operator()<2>(block + halves_at + 2 * i, (block + 4 * words + 2 * i) * panel_rows);
    }
  }
}

}  // namespace

InputForm input_form(gguf::Type type) { return format_of(type).input(); }

void pack_panel(gguf::Type type, const std::byte* first_row, Bytes row_stride, int rows, int columns,
                std::byte* panel) {
  for_each_field(format_of(type), columns, [=]<std::size_t size>(std::size_t in_row, std::size_t in_panel) {
    std::array<std::byte, size * panel_rows> field{};
    const auto copy = [&](int row) { std::memcpy(&field[size * row], first_row + row * row_stride + in_row, size); };
    if (rows == panel_rows) {
      for (int row = 0; row < panel_rows; ++row) copy(row);  // a known count, which the compiler unrolls
    } else {
      for (int row = 0; row < rows; ++row) copy(row);
    }
    std::memcpy(panel + in_panel, field.data(), field.size());
  });
}

void read_row(const Matrix& matrix, int row, std::span<float> weights) {
  if (matrix.layout == Layout::file) {
    gguf::dequantize(matrix.type, matrix.data + row * matrix.row_bytes(), weights);
    return;
  }
  const std::byte* panel = matrix.data + row / panel_rows * matrix.panel_bytes();
  std::array<std::byte, sizeof(float) * chunk_columns> blocks{};
  for (int first = 0; first < matrix.columns; first += chunk_columns) {
    const int columns = std::min(chunk_columns, matrix.columns - first);
    const std::byte* chunk = panel + gguf::byte_size(matrix.type, first) * panel_rows;
    for_each_field(format_of(matrix.type), columns, [&]<std::size_t size>(std::size_t in_row, std::size_t in_panel) {
      std::memcpy(&blocks[in_row], chunk + in_panel + size * (row % panel_rows), size);
    });
    gguf::dequantize(matrix.type, blocks.data(), weights.subspan(first, columns));
  }
}

}  // namespace snug::cpu
