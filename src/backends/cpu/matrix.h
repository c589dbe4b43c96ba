// A matrix in memory, as it lies in the file or repacked into panels.
#pragma once

#include <cstddef>
#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "base/bytes.h"
#include "gguf/types.h"

namespace snug::cpu {

enum class Layout { file, panels };

struct Matrix {
  gguf::Type type = gguf::Type::f32;
  Layout layout = Layout::panels;
  int rows = 0;
  int columns = 0;
  const std::byte* data = nullptr;

  int panels() const { return divide_up(rows, panel_rows); }
  Bytes row_bytes() const { return gguf::byte_size(type, static_cast<std::uint64_t>(columns)); }
  Bytes panel_bytes() const { return row_bytes() * panel_rows; }

  // The last panel is filled up with rows of zeros.
  Bytes bytes() const { return layout == Layout::panels ? panel_bytes() * panels() : row_bytes() * rows; }
};

InputForm input_form(gguf::Type type);

// Makes a panel from `rows` rows, at most `panel_rows`, of a file's blocks.
void pack_panel(gguf::Type type, const std::byte* first_row, Bytes row_stride, int rows, int columns, std::byte* panel);

// Of a matrix as it lies in the file.
void pack(const Matrix& matrix, std::byte* panels);

// Gives rows as they lie in the file.
void copy_rows(const Matrix& matrix, int first_row, int rows, std::byte* to);

void read_row(const Matrix& matrix, int row, std::span<float> weights);

}  // namespace snug::cpu
