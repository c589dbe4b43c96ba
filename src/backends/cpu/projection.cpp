#include "backends/cpu/projection.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace snug::cpu {
namespace {

// The least that is worth handing to another thread.
constexpr Bytes grain_bytes = 16 * KiB;

// In the file's layout, the first panel that a thread takes has not been prefetched.
constexpr Bytes file_grain_bytes = 256 * KiB;

// Quantised inputs lie in bands of so many rows, and within a band chunk by chunk. So the kernels read long streams,
// and the inputs of one job spread evenly over the sets of a cache.
constexpr int band_rows = 64;

Bytes chunk_stride(Inputs inputs) { return chunk_bytes * std::min(inputs.rows, band_rows); }

Bytes quantized_offset(Inputs inputs, int row) {
  const Bytes band_bytes = chunk_stride(inputs) * divide_up(inputs.columns, chunk_columns);
  return band_bytes * (row / band_rows) + chunk_bytes * (row % band_rows);
}

// Weights as they lie in the file are repacked some columns at a time, so the same kernel adds them in the same order.
void multiply_file_rows(Kernels::Multiply multiply, const Matrix& matrix, int row_count, PanelJob job) {
  constexpr int columns_at_once = 2 * chunk_columns;
  alignas(64) std::array<std::byte, sizeof(float) * panel_rows * columns_at_once> panel;
  const std::byte* rows = std::exchange(job.panel, panel.data());
  const Bytes row_bytes = matrix.row_bytes();
  const Bytes step = gguf::byte_size(matrix.type, columns_at_once);
  // The processor does not foresee reads from sixteen rows, so the next panel's are asked for in the order they lie.
  job.ahead = rows + row_bytes * panel_rows;
  for (; job.first_column < matrix.columns; job.first_column += columns_at_once, rows += step) {
    job.columns = std::min(columns_at_once, matrix.columns - job.first_column);
    pack_panel(matrix.type, rows, row_bytes, row_count, job.columns, panel.data());
    multiply(job);
    job.ahead += step * panel_rows;
  }
}

}  // namespace

Multiplication::WorkLayout::WorkLayout(Inputs inputs, std::span<const Projection> projections, const Routing& routing) {
  const auto take = [&](Bytes bytes) { return std::exchange(size, size + bytes); };
  const auto serve = [&](const Linear& linear) {
    const InputForm form = input_form(linear.type);
    std::optional<Bytes>& place = form == InputForm::scaled_by_32 ? by_32 : by_256;
    if (form != InputForm::floats && !place) place = take(quantized_offset(inputs, round_up(inputs.rows, band_rows)));
  };
  for (const Projection& projection : projections) {
    serve(projection.up);
    if (projection.gate) serve(*projection.gate);
  }
  sorted = take(sizeof(int) * inputs.rows * routing.products_per_input);
  counts = take(sizeof(int) * routing.expert_count);
  ends = take(sizeof(int) * routing.expert_count);
}

Multiplication::Multiplication(ThreadPool& pool, const Kernels& kernels, Inputs inputs,
                               std::span<const Projection> projections, const Routing& routing, std::byte* work)
    : pool_(&pool),
      inputs_(inputs),
      projections_(projections),
      products_per_input_(routing.products_per_input),
      group_(std::clamp(kernels.cached_numbers / inputs.columns / 32 * 32, 32, max_panel_inputs)) {
  const WorkLayout layout(inputs, projections, routing);
  const auto integers = [&](Bytes offset, int count) {
    return std::span(reinterpret_cast<int*>(work + offset), static_cast<std::size_t>(count));
  };
  sorted_ = integers(layout.sorted, inputs.rows * routing.products_per_input);
  counts_ = integers(layout.counts, routing.expert_count);
  ends_ = integers(layout.ends, routing.expert_count);
  quantize(kernels, layout, work);
  sort_by_expert(routing);

  const auto prepare = [&](const Linear& linear) {
    const Bytes panel_bytes = gguf::byte_size(linear.type, inputs.columns) * panel_rows;
    const InputForm form = input_form(linear.type);
    if (form == InputForm::floats) {
      return Prepared{kernels.multiply_floats(linear.type), linear.bias,
                      reinterpret_cast<const std::byte*>(inputs.data), false, panel_bytes};
    }
    const Bytes rounded = (form == InputForm::scaled_by_32 ? layout.by_32 : layout.by_256).value_or(0);
    return Prepared{kernels.multiply_quantized(linear.type), linear.bias, work + rounded, true, panel_bytes};
  };
  for (std::size_t i = 0; i < projections.size(); ++i) {
    ups_.at(i) = prepare(projections[i].up);
    if (const auto& gate = projections[i].gate) gates_.at(i) = prepare(*gate);
  }
}

void Multiplication::quantize(const Kernels& kernels, const WorkLayout& layout, std::byte* work) const {
  if (!layout.by_32 && !layout.by_256) return;
  pool_->for_each(inputs_.rows, divide_up(16384, inputs_.columns), [&](std::ptrdiff_t row) {
    const float* values = inputs_.data + row * inputs_.columns;
    std::byte* first = work + quantized_offset(inputs_, static_cast<int>(row));
    const Bytes stride = chunk_stride(inputs_);
    if (layout.by_32) kernels.quantize_by_32(values, inputs_.columns, first + *layout.by_32, stride);
    if (layout.by_256) kernels.quantize_by_256(values, inputs_.columns, first + *layout.by_256, stride);
  });
}

// A counting sort.
void Multiplication::sort_by_expert(const Routing& routing) {
  const auto expert_of = [&](int product) {
    return routing.experts.empty() ? product % routing.expert_count : routing.experts[product];
  };
  std::ranges::fill(counts_, 0);
  for (int product = 0; product < std::ssize(sorted_); ++product) ++counts_[expert_of(product)];
  std::exclusive_scan(counts_.begin(), counts_.end(), ends_.begin(), 0);
  for (int product = 0; product < std::ssize(sorted_); ++product) sorted_[ends_[expert_of(product)]++] = product;
}

void Multiplication::multiply(const Prepared& linear, const Matrix& matrix, int first_bias, int panel,
                              std::span<const int> input_rows, float* sums) const {
  const int rows = std::min(panel_rows, matrix.rows - panel * panel_rows);
  std::array<float, panel_rows> start{};
  if (linear.bias != nullptr) std::copy_n(linear.bias + first_bias + panel * panel_rows, rows, start.begin());
  std::array<const std::byte*, max_panel_inputs> inputs;
  for (std::size_t i = 0; i < input_rows.size(); ++i) {
    inputs[i] = linear.inputs + (linear.quantized ? quantized_offset(inputs_, input_rows[i])
                                                  : sizeof(float) * inputs_.columns * input_rows[i]);
    std::ranges::copy(start, sums + i * panel_rows);
  }
  const std::byte* weights = matrix.data + panel * linear.panel_bytes;
  const PanelJob job{.panel = weights,
                     .ahead = weights + prefetch_distance,
                     .columns = matrix.columns,
                     .inputs = inputs.data(),
                     .chunk_stride = chunk_stride(inputs_),
                     .count = static_cast<int>(input_rows.size()),
                     .sums = sums};
  if (matrix.layout == Layout::panels) {
    linear.multiply(job);
  } else {
    multiply_file_rows(linear.multiply, matrix, rows, job);
  }
}

void Multiplication::run_panel(const Operand& operand, int panel, std::span<const int> products) const {
  const Slice& slice = operand.slice;
  const auto index = slice.sheet - projections_.front().sheet;
  const Projection& projection = projections_[index];
  std::array<int, max_panel_inputs> all_input_rows;
  const std::span input_rows(all_input_rows.data(), products.size());
  std::ranges::transform(products, input_rows.begin(), [&](int product) { return product / products_per_input_; });
  const int count = static_cast<int>(products.size()) * panel_rows;
  const int first_bias = slice.expert * slice.sheet->rows + slice.first_row;

  alignas(64) std::array<float, max_panel_inputs * panel_rows> sums;
  multiply(ups_[index], operand.matrix, first_bias, panel, input_rows, sums.data());
  if (projection.gate) {
    alignas(64) std::array<float, max_panel_inputs * panel_rows> gates;
    multiply(gates_[index], operand.gate, first_bias, panel, input_rows, gates.data());
    projection.activate(gates.data(), count);
    if (projection.clamps_up) {
      for (int i = 0; i < count; ++i) sums[i] = std::min(std::max(sums[i], -7.0F), 7.0F) + 1;
    }
    for (int i = 0; i < count; ++i) sums[i] *= gates[i];
  } else if (projection.activate != nullptr) {
    projection.activate(sums.data(), count);
  }

  const std::ptrdiff_t width = slice.sheet->rows;
  const int rows = slice.rows - panel * panel_rows;
  for (std::size_t i = 0; i < products.size(); ++i) {
    float* results = projection.results + products[i] * width + slice.first_row + panel * panel_rows;
    if (rows >= panel_rows) {
      std::memcpy(results, &sums[i * panel_rows], sizeof(float) * panel_rows);
    } else {
      std::copy_n(&sums[i * panel_rows], rows, results);
    }
  }
}

// An item is a panel times a group of its expert's products.
void Multiplication::run(std::span<const Operand> wave) const {
  std::array<int, most_wave_operands + 1> first_items{};
  for (std::size_t i = 0; i < wave.size(); ++i) {
    first_items.at(i + 1) = first_items[i] + wave[i].matrix.panels() * divide_up(counts_[wave[i].slice.expert], group_);
  }
  const bool from_file =
      std::ranges::any_of(wave, [](const Operand& each) { return each.matrix.layout == Layout::file; });
  const Bytes grain = from_file ? file_grain_bytes : grain_bytes;
  const Bytes panel_work = ups_[0].panel_bytes * std::max(counts_[wave[0].slice.expert], 1);
  pool_->for_each(first_items[wave.size()], static_cast<int>(divide_up(grain, panel_work)), [&](int item) {
    const int* first = std::upper_bound(first_items.data(), first_items.data() + wave.size(), item) - 1;
    const Operand& operand = wave[first - first_items.data()];
    const int panels = operand.matrix.panels();
    const int left = counts_[operand.slice.expert] - (item - *first) / panels * group_;
    run_panel(operand, (item - *first) % panels,
              sorted_.subspan(ends_[operand.slice.expert] - left, std::min(left, group_)));
  });
}

}  // namespace snug::cpu
