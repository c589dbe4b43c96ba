// Where each intermediate result lies. The planner adds up the same figures that a backend then uses.
#pragma once

#include <functional>
#include <vector>

#include "base/bytes.h"
#include "graph/batch.h"
#include "graph/graph.h"

namespace snug::graph {

inline int rows_in(const Batch& batch, const Value& value) {
  return static_cast<int>(value.rows == Rows::tokens ? batch.tokens.size() : batch.output_rows.size());
}

struct DeviceTraits {
  Bytes alignment = 1;
  std::function<Bytes(const Node&)> work_bytes;  // what a node needs only while it runs
};

struct Extent {
  Bytes offset = 0;
  Bytes size = 0;
};

// Two extents overlap only if they are never in use at once. The results stay until the pass ends.
struct ScratchLayout {
  std::vector<Extent> values;  // by ValueId
  std::vector<Extent> work;    // by node
  Bytes size = 0;

  const Extent& operator[](ValueId id) const { return values[static_cast<std::size_t>(id)]; }
};

int most_rows(const Value& value, BatchLimits limits);

ScratchLayout lay_out_scratch(const Graph& graph, BatchLimits limits, const DeviceTraits& device);

}  // namespace snug::graph
