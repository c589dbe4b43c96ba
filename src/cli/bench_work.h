// What a graph's nodes are called in a profile, and the least that they must read and multiply.
#pragma once

#include <string>

#include "graph/graph.h"

namespace snug::cli {

// What each sequence brings to a pass.
struct PassShape {
  int sequences = 1;
  int tokens = 1;
  int outputs = 1;
  double seen = 1;  // by a token, on average, itself included
  gguf::Type kv_type = gguf::Type::f16;
};

// For a token, of matrices and of attention. The rest is too little to count.
struct Work {
  double bytes = 0;
  double multiply_adds = 0;

  Work& operator+=(const Work& other) {
    bytes += other.bytes;
    multiply_adds += other.multiply_adds;
    return *this;
  }
};

struct NodeWork {
  std::string name;   // the same in every layer: "rope", or "matmul attn_q+attn_k+attn_v"
  std::string types;  // of its matrices or its cache: "Q4_K+Q6_K"
  Work work;
};

NodeWork work_of(const graph::Graph& model, const graph::Node& node, const PassShape& pass);

}  // namespace snug::cli
