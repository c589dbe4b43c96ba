// Every size and offset of a model on a card. Pure: it needs neither ggml nor a card.
#pragma once

#include <cstddef>

#include "base/bytes.h"
#include "graph/batch.h"
#include "graph/graph.h"

namespace snug::gpu {

// The defaults suit any card, and stand for a described one.
struct Traits {
  Bytes alignment = 256;
  Bytes max_allocation = ~Bytes{0};  // of one buffer
  Bytes max_tensor = ~Bytes{0};      // a larger matrix is cut into slices of rows
  Bytes allowance = 384 * MiB;       // on the card, for the driver's context, pools and staging
  Bytes host_allowance = 384 * MiB;  // the driver's share of the host's memory
};

// The cache grows in these steps, and `most` is the last. Both arguments and the result are in cells.
int capacity_for(int cells, int most);

struct Shape {
  graph::BatchLimits limits;
  gguf::Type kv_type = gguf::Type::f16;
  bool borrows = false;  // it also multiplies the host's matrices in large batches
};

class Footprint {
 public:
  Footprint(const graph::Graph& model, const Traits& traits, const Shape& shape);

  // These take constant time: the planner asks often.
  Bytes weight_bytes(std::size_t stage) const;
  Bytes kv_bytes(std::size_t stage, int capacity) const;  // 0 for a stage that does not attend
  Bytes spare_kv_bytes(int capacity) const;               // what a change to this capacity holds for a moment
  Bytes scratch_bytes(int capacity) const;                // masks, inputs and the room for borrowed weights included

  // The largest buffer that a stage makes the card allocate, scratch included. Over `max_allocation`, it cannot run.
  Bytes largest_allocation(std::size_t stage, int capacity) const;
};

}  // namespace snug::gpu
