#include "backends/cpu/matrix.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels/formats.h"
#include "base/error.h"

namespace snug::cpu {
namespace {

template <class... Some, class... Others>
const Format& find_format(gguf::Type type, TypeList<Some...> /*some*/, TypeList<Others...> /*others*/) {
  static constexpr std::array formats = {Some::format..., Others::format...};
  const auto* format = std::ranges::find(formats, type, &Format::type);
  SNUG_ASSERT(format != formats.end());
  return *format;
}

const Format& format_of(gguf::Type type) { return find_format(type, FloatTypes{}, QuantizedTypes{}); }

// Calls `visit(Lane{}, count, offset in a row, offset in the panel)` for each run of fields of one width.
template <class Visit>
void for_each_run(const Format& format, int columns, const Visit& visit) {
  if (format.weights == 1) {
    return format.words == 1 ? visit(std::uint32_t{}, columns, 0, 0) : visit(std::uint16_t{}, columns, 0, 0);
  }
  const std::size_t words_at = format.singles + (format.halves_last ? 0 : 2 * format.halves);
  const std::size_t halves_at = format.singles + (format.halves_last ? 4 * format.words : 0);
  const std::size_t end = static_cast<std::size_t>(columns / format.weights) * format.bytes();
  for (std::size_t block = 0; block < end; block += format.bytes()) {
    visit(std::uint32_t{}, format.words, block + words_at, block * panel_rows);
    visit(std::uint16_t{}, format.halves, block + halves_at, (block + 4 * format.words) * panel_rows);
    visit(std::uint8_t{}, format.singles, block, (block + format.bytes() - format.singles) * panel_rows);
  }
}

// Every processor has vectors of this size, and they transpose faster than memory delivers.
constexpr std::size_t square_bytes = 16;

template <std::size_t first, class Vector, std::size_t... lane>
SNUG_INLINE Vector interleave(Vector a, Vector b, std::index_sequence<lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (first + lane / 2 + lane % 2 * sizeof...(lane))...);
}

template <class Lane>
SNUG_INLINE void transpose_square(const std::byte* from, std::size_t from_stride, std::byte* to,
                                  std::size_t to_stride) {
  constexpr std::size_t side = square_bytes / sizeof(Lane);
  typename VectorOf<square_bytes, Lane>::Type rows[side];
  SNUG_UNROLL
  for (std::size_t i = 0; i < side; ++i) std::memcpy(&rows[i], from + i * from_stride, square_bytes);
  SNUG_UNROLL
  for (std::size_t round = 1; round < side; round *= 2) {
    decltype(rows) mixed;
    SNUG_UNROLL
    for (std::size_t i = 0; i < side / 2; ++i) {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + side / 2], std::make_index_sequence<side>());
      mixed[2 * i + 1] = interleave<side / 2>(rows[i], rows[i + side / 2], std::make_index_sequence<side>());
    }
    SNUG_UNROLL
    for (std::size_t i = 0; i < side; ++i) rows[i] = mixed[i];
  }
  SNUG_UNROLL
  for (std::size_t i = 0; i < side; ++i) std::memcpy(to + i * to_stride, &rows[i], square_bytes);
}

// Turns `lines` lines of `count` fields into `count` lines of `lines`.
template <class Lane>
SNUG_INLINE void transpose(const std::byte* from, std::size_t from_stride, int lines, int count, std::byte* to,
                           std::size_t to_stride) {
  constexpr int side = square_bytes / sizeof(Lane);
  if (lines < side || count < side) {
    for (int field = 0; field < count; ++field) {
      for (int line = 0; line < lines; ++line) {
        std::memcpy(to + field * to_stride + line * sizeof(Lane), from + line * from_stride + field * sizeof(Lane),
                    sizeof(Lane));
      }
    }
    return;
  }
  // A last square overlaps the one before it.
  for (int next_field = 0; next_field < count; next_field += side) {
    const int field = std::min(next_field, count - side);
    for (int next_line = 0; next_line < lines; next_line += side) {
      const int line = std::min(next_line, lines - side);
      transpose_square<Lane>(from + line * from_stride + field * sizeof(Lane), from_stride,
                             to + field * to_stride + line * sizeof(Lane), to_stride);
    }
  }
}

// Rows [first, first + rows) of a panel.
void unpack_panel(gguf::Type type, const std::byte* panel, int first, int rows, int columns, std::byte* to) {
  const Bytes row_bytes = gguf::byte_size(type, static_cast<std::uint64_t>(columns));
  for_each_run(format_of(type), columns, [=]<class Lane>(Lane, int count, std::size_t in_row, std::size_t in_panel) {
    transpose<Lane>(panel + in_panel + sizeof(Lane) * first, sizeof(Lane) * panel_rows, count, rows, to + in_row,
                    row_bytes);
  });
}

}  // namespace

InputForm input_form(gguf::Type type) { return format_of(type).input(); }

void pack_panel(gguf::Type type, const std::byte* first_row, Bytes row_stride, int rows, int columns,
                std::byte* panel) {
  const auto pack_rows = [=](auto lines) {
    for_each_run(format_of(type), columns, [=]<class Lane>(Lane, int count, std::size_t in_row, std::size_t in_panel) {
      transpose<Lane>(first_row + in_row, row_stride, lines, count, panel + in_panel, sizeof(Lane) * panel_rows);
    });
  };
  if (rows == panel_rows) return pack_rows(std::integral_constant<int, panel_rows>());  // so that it is unrolled
  std::memset(panel, 0, gguf::byte_size(type, static_cast<std::uint64_t>(columns)) * panel_rows);
  pack_rows(rows);
}

void pack(const Matrix& matrix, std::byte* panels) {
  const Bytes row_bytes = matrix.row_bytes();
  for (int row = 0; row < matrix.rows; row += panel_rows) {
    pack_panel(matrix.type, matrix.data + row_bytes * row, row_bytes, std::min(panel_rows, matrix.rows - row),
               matrix.columns, panels + row_bytes * row);
  }
}

void copy_rows(const Matrix& matrix, int first_row, int rows, std::byte* to) {
  const Bytes row_bytes = matrix.row_bytes();
  if (matrix.layout == Layout::file) {
    std::memcpy(to, matrix.data + row_bytes * first_row, row_bytes * rows);
    return;
  }
  for (int row = first_row, count = 0; row < first_row + rows; row += count) {
    count = std::min(panel_rows - row % panel_rows, first_row + rows - row);
    unpack_panel(matrix.type, matrix.data + row / panel_rows * matrix.panel_bytes(), row % panel_rows, count,
                 matrix.columns, to + row_bytes * (row - first_row));
  }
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
    unpack_panel(matrix.type, panel + gguf::byte_size(matrix.type, first) * panel_rows, row % panel_rows, 1, columns,
                 blocks.data());
    gguf::dequantize(matrix.type, blocks.data(), weights.subspan(first, columns));
  }
}

}  // namespace snug::cpu
