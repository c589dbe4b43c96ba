// Rows of floats times matrices, dense or by expert: quantises the rows once, and shares the panels among threads.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/thread_pool.h"
#include "backends/cpu/weights/slices.h"

namespace snug::cpu {

struct Linear {
  gguf::Type type = gguf::Type::f32;
  const float* bias = nullptr;
};

// activate(gate x) * (up x), or activate(up x) without a gate, or just up x.
struct Projection {
  const Sheet* sheet = nullptr;
  Linear up;
  std::optional<Linear> gate;
  Kernels::Activate activate = nullptr;
  float* results = nullptr;  // a row for each product
  bool clamps_up = false;    // as graph::Activation::clamped does
};

// Each product takes one input row and one expert. Without indices the rows take the experts in turn.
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

class Multiplication {
 public:
  // For inputs of at most this size. Only the shapes count.
  static Bytes work_bytes(Inputs inputs, std::span<const Projection> projections, const Routing& routing) {
    return WorkLayout(inputs, projections, routing).size;
  }

  // Prepares the inputs in `work`, which is aligned to 64 bytes. The projections' sheets are neighbours.
  Multiplication(ThreadPool& pool, const Kernels& kernels, Inputs inputs, std::span<const Projection> projections,
                 const Routing& routing, std::byte* work);

  std::span<const int> products_by_expert() const { return counts_; }

  // Writes the results that these slices give.
  void run(std::span<const Operand> wave) const;

 private:
  struct WorkLayout {
    WorkLayout(Inputs inputs, std::span<const Projection> projections, const Routing& routing);

    std::optional<Bytes> by_32;
    std::optional<Bytes> by_256;
    Bytes sorted = 0;
    Bytes counts = 0;
    Bytes ends = 0;
    Bytes size = 0;
  };

  // A linear with all that its panels have in common worked out.
  struct Prepared {
    Kernels::Multiply multiply = nullptr;
    const float* bias = nullptr;
    const std::byte* inputs = nullptr;
    bool quantized = false;
    Bytes panel_bytes = 0;
  };

  void quantize(const Kernels& kernels, const WorkLayout& layout, std::byte* work) const;
  void sort_by_expert(const Routing& routing);
  void multiply(const Prepared& linear, const Matrix& matrix, int first_bias, int panel,
                std::span<const int> input_rows, float* sums) const;
  void run_panel(const Operand& operand, int panel, std::span<const int> products) const;

  ThreadPool* pool_;
  Inputs inputs_;
  std::span<const Projection> projections_;
  int products_per_input_;
  int group_;              // the products that a panel takes at once
  std::span<int> sorted_;  // the products, by expert
  std::span<int> counts_;
  std::span<int> ends_;
  std::array<Prepared, max_projections> ups_;
  std::array<Prepared, max_projections> gates_;
};

}  // namespace snug::cpu
