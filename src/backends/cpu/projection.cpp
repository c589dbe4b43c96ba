#include "backends/cpu/projection.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

namespace snug::cpu {
namespace {

// A panel is unpacked once for this many inputs. More would push them out of the processor's caches.
constexpr int group_inputs = 128;

// The least that is worth handing to another thread.
constexpr Bytes grain_bytes = 16 * KiB;

// Products that share an expert's weights.
struct Group {
  int expert;
  int first;  // in the sorted products
  int count;
};

struct WorkLayout {
  std::optional<Bytes> by_32;
  std::optional<Bytes> by_256;
  Bytes groups = 0;
  Bytes sorted = 0;
  Bytes expert_ends = 0;
  Bytes size = 0;
};

WorkLayout lay_out_work(Inputs inputs, std::span<const Projection> projections, const Routing& routing) {
  WorkLayout layout;
  const auto take = [&](Bytes size) { return std::exchange(layout.size, layout.size + size); };
  const auto serve = [&](const Linear& linear) {
    const InputForm form = input_form(linear.matrix.type);
    std::optional<Bytes>& place = form == InputForm::scaled_by_32 ? layout.by_32 : layout.by_256;
    if (form != InputForm::floats && !place)
      place = take(chunk_bytes * divide_up(inputs.columns, chunk_columns) * inputs.rows);
  };
  for (const Projection& projection : projections) {
    serve(projection.up);
    if (projection.gate) serve(*projection.gate);
  }
  const Bytes products = static_cast<Bytes>(inputs.rows) * routing.products_per_input;
  layout.groups = take(sizeof(Group) * (products / group_inputs + routing.expert_count));
  layout.sorted = take(sizeof(int) * products);
  layout.expert_ends = take(sizeof(int) * routing.expert_count);
  return layout;
}

// Weights as they lie in the file are repacked a slice at a time, so the same kernel adds them in the same order.
void multiply_file_rows(Kernels::Multiply multiply, const Matrix& matrix, const std::byte* rows, int row_count,
                        PanelJob job) {
  constexpr int slice_columns = 2 * chunk_columns;
  alignas(64) std::array<std::byte, sizeof(float) * panel_rows * slice_columns> panel;
  job.panel = panel.data();
  for (; job.first_column < matrix.columns; job.first_column += slice_columns) {
    job.columns = std::min(slice_columns, matrix.columns - job.first_column);
    const std::byte* slice = rows + gguf::byte_size(matrix.type, job.first_column);
    pack_panel(matrix.type, slice, matrix.row_bytes(), row_count, job.columns, panel.data());
    multiply(job);
  }
}

// A linear with all that its panels have in common worked out.
class PreparedLinear {
 public:
  PreparedLinear() = default;
  PreparedLinear(const Kernels& kernels, const Linear& linear, Inputs inputs, const WorkLayout& layout,
                 const std::byte* work)
      : linear_(&linear),
        multiply_(kernels.multiply(linear.matrix.type)),
        expert_bytes_(linear.matrix.bytes()),
        panel_bytes_(linear.matrix.panel_bytes()),
        chunk_stride_(chunk_bytes * inputs.rows) {
    const InputForm form = input_form(linear.matrix.type);
    if (form == InputForm::floats) {
      inputs_ = reinterpret_cast<const std::byte*>(inputs.data);
      input_stride_ = sizeof(float) * inputs.columns;
    } else {
      inputs_ = work + (form == InputForm::scaled_by_32 ? layout.by_32 : layout.by_256).value_or(0);
      input_stride_ = chunk_bytes;
    }
  }

  void multiply(int expert, int panel, std::span<const int> input_rows, float* sums) const {
    const Matrix& matrix = linear_->matrix;
    const int rows = std::min(panel_rows, matrix.rows - panel * panel_rows);
    std::array<float, panel_rows> start{};
    if (linear_->bias != nullptr) std::copy_n(linear_->bias + panel * panel_rows, rows, start.begin());
    std::array<const std::byte*, group_inputs> inputs;
    for (std::size_t i = 0; i < input_rows.size(); ++i) {
      inputs[i] = inputs_ + input_rows[i] * input_stride_;
      std::ranges::copy(start, sums + i * panel_rows);
    }
    const PanelJob job{.panel = matrix.data + expert * expert_bytes_ + panel * panel_bytes_,
                       .columns = matrix.columns,
                       .inputs = inputs.data(),
                       .chunk_stride = chunk_stride_,
                       .count = static_cast<int>(input_rows.size()),
                       .sums = sums};
    if (matrix.layout == Layout::panels) {
      multiply_(job);
    } else {
      multiply_file_rows(multiply_, matrix, job.panel, rows, job);
    }
  }

 private:
  const Linear* linear_ = nullptr;
  Kernels::Multiply multiply_ = nullptr;
  Bytes expert_bytes_ = 0;
  Bytes panel_bytes_ = 0;
  const std::byte* inputs_ = nullptr;
  Bytes input_stride_ = 0;
  Bytes chunk_stride_ = 0;
};

struct PreparedProjection {
  const Projection* projection = nullptr;
  PreparedLinear up;
  PreparedLinear gate;
  int end_panel = 0;  // counting those of the projections before it

  void run(int expert, int panel, std::span<const int> products, int products_per_input) const {
    std::array<int, group_inputs> all_input_rows;
    const std::span input_rows(all_input_rows.data(), products.size());
    std::ranges::transform(products, input_rows.begin(), [&](int product) { return product / products_per_input; });
    const int count = static_cast<int>(products.size()) * panel_rows;

    alignas(64) std::array<float, group_inputs * panel_rows> sums;
    (projection->gate ? gate : up).multiply(expert, panel, input_rows, sums.data());
    if (projection->activate != nullptr) projection->activate(sums.data(), count);
    if (projection->gate) {
      alignas(64) std::array<float, group_inputs * panel_rows> ups;
      up.multiply(expert, panel, input_rows, ups.data());
      for (int i = 0; i < count; ++i) sums[i] *= ups[i];
    }

    const std::ptrdiff_t width = projection->up.matrix.rows;
    const std::ptrdiff_t rows = width - panel * panel_rows;
    for (std::size_t i = 0; i < products.size(); ++i) {
      float* results = projection->results + products[i] * width + panel * panel_rows;
      if (rows >= panel_rows) {
        std::memcpy(results, &sums[i * panel_rows], sizeof(float) * panel_rows);
      } else {
        std::copy_n(&sums[i * panel_rows], rows, results);
      }
    }
  }
};

// A chunk of all rows lies together, so that the kernels read the inputs as one stream.
void quantize(ThreadPool& pool, const Kernels& kernels, Inputs inputs, const WorkLayout& layout, std::byte* work) {
  if (!layout.by_32 && !layout.by_256) return;
  pool.for_each(inputs.rows, divide_up(16384, inputs.columns), [&](std::ptrdiff_t row) {
    const float* values = inputs.data + row * inputs.columns;
    std::byte* first = work + row * chunk_bytes;
    const Bytes stride = chunk_bytes * inputs.rows;
    if (layout.by_32) kernels.quantize_by_32(values, inputs.columns, first + *layout.by_32, stride);
    if (layout.by_256) kernels.quantize_by_256(values, inputs.columns, first + *layout.by_256, stride);
  });
}

// A counting sort. Returns the number of groups.
int group_by_expert(const Routing& routing, int products, int* sorted, int* ends, Group* groups) {
  const auto expert_of = [&](int product) { return routing.experts.empty() ? 0 : routing.experts[product]; };
  std::fill_n(ends, routing.expert_count, 0);
  for (int product = 0; product < products; ++product) ++ends[expert_of(product)];
  std::exclusive_scan(ends, ends + routing.expert_count, ends, 0);
  for (int product = 0; product < products; ++product) sorted[ends[expert_of(product)]++] = product;

  int count = 0;
  for (int expert = 0, first = 0; expert < routing.expert_count; ++expert) {
    for (; first < ends[expert]; first += groups[count++].count) {
      groups[count] = {expert, first, std::min(group_inputs, ends[expert] - first)};
    }
  }
  return count;
}

}  // namespace

Bytes projection_work_bytes(Inputs inputs, std::span<const Projection> projections, const Routing& routing) {
  return lay_out_work(inputs, projections, routing).size;
}

void project(ThreadPool& pool, const Kernels& kernels, Inputs inputs, std::span<const Projection> projections,
             const Routing& routing, std::byte* work) {
  const WorkLayout layout = lay_out_work(inputs, projections, routing);
  quantize(pool, kernels, inputs, layout, work);
  auto* sorted = reinterpret_cast<int*>(work + layout.sorted);
  auto* groups = reinterpret_cast<Group*>(work + layout.groups);
  const int group_count = group_by_expert(routing, inputs.rows * routing.products_per_input, sorted,
                                          reinterpret_cast<int*>(work + layout.expert_ends), groups);

  std::array<PreparedProjection, max_projections> prepared;
  int panels = 0;
  for (std::size_t i = 0; i < projections.size(); ++i) {
    const Projection& projection = projections[i];
    panels += projection.up.matrix.panels();
    prepared.at(i) = {
        .projection = &projection, .up = {kernels, projection.up, inputs, layout, work}, .end_panel = panels};
    if (projection.gate) prepared[i].gate = {kernels, *projection.gate, inputs, layout, work};
  }

  const Bytes panel_work = projections.front().up.matrix.panel_bytes() * inputs.rows;
  pool.for_each(group_count * panels, static_cast<int>(divide_up(grain_bytes, panel_work)), [&](int item) {
    const Group& group = groups[item / panels];
    const int panel = item % panels;
    const PreparedProjection* owner = prepared.data();
    int first_panel = 0;
    for (; panel >= owner->end_panel; ++owner) first_panel = owner->end_panel;
    owner->run(group.expert, panel - first_panel, {sorted + group.first, static_cast<std::size_t>(group.count)},
               routing.products_per_input);
  });
}

}  // namespace snug::cpu
