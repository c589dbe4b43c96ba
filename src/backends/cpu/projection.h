// Rows of floats times matrices, dense or by expert: quantises the rows once, and shares the panels among threads.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/matrix.h"
#include "backends/cpu/thread_pool.h"

namespace snug::cpu {

struct Linear {
  Matrix matrix;
  const float* bias = nullptr;
};

// activate(gate x) * (up x), or activate(up x) without a gate, or just up x.
struct Projection {
  Linear up;
  std::optional<Linear> gate;
  Kernels::Activate activate = nullptr;
  float* results = nullptr;  // a row for each product
};

// Each product takes one input row and one expert. Without routing there is a product for each row, by expert 0.
struct Routing {
  std::span<const std::int32_t> experts;  // for each product
  int expert_count = 1;
  int products_per_input = 1;
};

struct Inputs {
  const float* data = nullptr;
  int rows = 0;
  int columns = 0;
};

inline constexpr int max_projections = 3;

// What `project` needs as `work`, for inputs of at most this size. Only the shapes count.
Bytes projection_work_bytes(Inputs inputs, std::span<const Projection> projections, const Routing& routing);

// `work` is aligned to 64 bytes.
void project(ThreadPool& pool, const Kernels& kernels, Inputs inputs, std::span<const Projection> projections,
             const Routing& routing, std::byte* work);

}  // namespace snug::cpu
