// Every size and offset of a model on a card. Pure: it needs neither ggml nor a card.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "graph/batch.h"
#include "graph/graph.h"
#include "graph/liveness.h"

namespace snug::gpu {

// The defaults suit any card, and stand for a described one.
struct Traits {
  Bytes alignment = 256;
  Bytes max_allocation = ~Bytes{0};  // of one buffer
  Bytes max_tensor = ~Bytes{0};      // a larger matrix is cut into slices of rows
  Bytes allowance = 384 * MiB;       // on the card, for the driver's context, pools and staging
  Bytes host_allowance = 384 * MiB;  // the driver's share of the host's memory
};

// Drivers hand out all but small buffers in pages of 2 MiB.
inline Bytes charged(Bytes size) { return size > MiB ? round_up(size, 2 * MiB) : size; }

// Attention reads the cache in multiples of this many cells.
inline constexpr int cell_step = 256;

// The cache grows in these steps, and `most` is the last. Both arguments and the result are in cells.
int capacity_for(int cells, int most);

struct Shape {
  graph::BatchLimits limits;
  gguf::Type kv_type = gguf::Type::f16;
  bool borrows = false;  // it also runs the host's stages in large batches
  int sequences = 1;
  int window_tokens = 0;  // the pool of the layers with a sliding window
};

// Some rows of a weight, of each of its experts: one tensor on the card. Vectors lie there as floats.
struct Slice {
  graph::WeightId weight{};
  int first_row = 0;
  int rows = 0;
  Bytes size = 0;
};

std::vector<graph::WeightId> matrices_of(const graph::Node& node);

// The nodes that make RoPE's angles. A card works the angles out itself, from a run of divisors for each of these.
std::vector<const graph::Node*> ropes_of(const graph::Graph& model);
inline constexpr std::size_t divisors_per_rope = 512;  // which keeps each run aligned
static_assert(2 * divisors_per_rope >= graph::max_head_size);

// What a tensor takes in a buffer. CUDA's kernels read a little past the last row of a quantised one.
Bytes tensor_bytes(gguf::Type type, int columns, Bytes rows, Bytes alignment);

// Slices of equal length, but for the last, and of at most `limit` bytes unless one row is larger.
std::vector<Slice> cut(const graph::Graph& model, graph::WeightId weight, Bytes limit, Bytes alignment);
std::vector<Slice> cut(const graph::Graph& model, const graph::Stage& stage, Bytes limit, Bytes alignment);

// How many of the first sizes go into one buffer: at least one.
std::size_t count_fitting(std::span<const Bytes> sizes, Bytes limit);

// Where a pass's small inputs lie in their buffer, so that one transfer sends them all. The masks come last.
struct InputLayout {
  Bytes rope_divisors = 0;
  Bytes positions = 0;
  Bytes coordinates = 0;  // four for each token, one axis after the other
  Bytes cells = 0;
  Bytes window_cells = 0;
  Bytes output_rows = 0;
  Bytes mask = 0;
};

// The buffer through which the host's weights pass: a slice of a matrix, and then a bias.
struct BorrowLayout {
  Bytes matrix = 0;
  Bytes size = 0;
};

class Footprint {
 public:
  Footprint(const graph::Graph& model, const Traits& traits, const Shape& shape);

  // These take constant time: the planner asks often.
  Bytes weight_bytes(std::size_t stage) const;
  Bytes kv_bytes(std::size_t stage, int capacity) const;  // 0 for a stage that keeps nothing
  Bytes spare_kv_bytes(int capacity) const;               // what a change to this capacity holds for a moment
  Bytes scratch_bytes(int capacity) const;                // masks, inputs and the room for what is borrowed included

  // The largest buffer that a stage makes the card allocate, scratch included. Over `max_allocation`, it cannot run.
  Bytes largest_allocation(std::size_t stage, int capacity) const;

  // ---- What the backend allocates by

  const Traits& traits() const { return traits_; }
  const Shape& shape() const { return shape_; }

  Bytes tensor_limit() const { return std::min(traits_.max_tensor, traits_.max_allocation); }

  // The caches of layers with a window grow with the others until they hold their pool.
  int window_cells(int capacity) const;
  int cache_cells(std::size_t stage, int capacity) const;
  std::array<Bytes, 2> kv_tensor_bytes(std::size_t stage, int capacity) const;  // the keys' and the values'

  // Of a recurrent stage, which has all its slots from the start. `kv_bytes` counts them too.
  std::vector<Bytes> state_slot_bytes(std::size_t stage) const;
  Bytes state_bytes(std::size_t stage) const { return stages_[stage].state_bytes; }

  // A node's work holds a second result (the `up` of a gated matmul, or the steps of a router),
  // and after that the product of one slice.
  const graph::ScratchLayout& values() const { return values_; }

  const InputLayout& inputs() const { return inputs_; }
  Bytes mask_bytes(int tokens, int cells) const;
  Bytes input_bytes(int capacity) const;
  const BorrowLayout& borrowed() const { return borrowed_; }

  // The buffer through which the host's caches pass, or 0 if there is none. It is part of the scratch, and serves as
  // the spare while the capacity changes.
  Bytes guest_cache_bytes(int capacity) const;

 private:
  struct StageSizes {
    Bytes weight_bytes = 0;
    Bytes largest_buffer = 0;
    Bytes slot_bytes = 0;
    Bytes state_bytes = 0;
    int key_columns = 0;
    int value_columns = 0;
    bool has_window = false;
  };

  StageSizes size_stage(const graph::Graph& model, const graph::Stage& stage) const;
  Bytes work_bytes(const graph::Graph& model, const graph::Node& node) const;

  Traits traits_;
  Shape shape_;
  std::vector<StageSizes> stages_;
  std::array<std::size_t, 2> widest_caches_{};  // a stage without a window, and one with
  graph::ScratchLayout values_;
  InputLayout inputs_;
  BorrowLayout borrowed_;
};

}  // namespace snug::gpu
