// Turns a run of our nodes into ggml's operations, in the patterns that its backends fuse.
#pragma once

#include <vector>

#include "backends/gpu/footprint.h"
#include "backends/gpu/ggml/layer_cache.h"
#include "backends/gpu/ggml/tensors.h"
#include "backends/state_table.h"

namespace snug::gpu {

// All that a program depends on, of a batch.
struct PassShape {
  int tokens = 0;
  int outputs = 0;
  int cells = 0;                                 // that attention looks at
  int window_cells = 0;                          // and in the layers with a window, if there are any
  std::vector<backends::StateStep> state_steps;  // without any, all tokens are the start of one sequence

  bool operator==(const PassShape&) const = default;
  int rows(const graph::Value& value) const { return value.rows == graph::Rows::tokens ? tokens : outputs; }
};

// Where the weights and the caches come from.
class Operands {
 public:
  virtual ~Operands() = default;

  virtual std::vector<Slice> slices(graph::WeightId weight) const = 0;

  // These may add a tensor or two to the program. Passing operands also run what it holds so far, and each lasts only
  // until the next of its kind is asked for.
  virtual bool passing() const { return false; }
  virtual ggml_tensor* weight(const Slice& slice, Program& program) = 0;
  virtual CacheTensors cache(const graph::Node& attention, Program& program) = 0;

  // Nowhere, where the operands are no stage's own.
  virtual Place state(int /*layer*/, int /*slot*/) const { return {}; }
};

// A value that later nodes need, and so goes to the host.
struct Export {
  graph::ValueId value{};
  int stride = 0;  // from row to row, in numbers: more than the width only for a router's indices
};

struct Lowered {
  Program program;
  std::vector<Export> exports;
};

class Lowering {
 public:
  // Both must outlive it.
  Lowering(const graph::Graph& model, const Footprint& footprint);

  // What the nodes [first, end) read of earlier ones.
  std::vector<graph::ValueId> imports(std::size_t first, std::size_t end, const PassShape& shape) const;

  // `values` and `inputs` are the buffers that the footprint lays out.
  Lowered lower(std::size_t first, std::size_t end, const PassShape& shape, Operands& operands, Place values,
                Place inputs) const;

 private:
  class Builder;

  const graph::Graph* model_;
  const Footprint* footprint_;
  std::vector<std::size_t> last_readers_;
};

}  // namespace snug::gpu
