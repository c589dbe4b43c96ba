// Every size and offset of a model on the CPU. The planner adds them up, and the backend allocates by them.
#pragma once

#include <vector>

#include "graph/liveness.h"

namespace snug::cpu {

struct Shape {
  graph::BatchLimits limits;
  gguf::Type kv_type = gguf::Type::f16;
  bool feeds_cards = false;  // their weights and KV pages go through the scratch buffer, between passes
  int sequences = 1;
};

// What some layers cache.
struct CacheBytes {
  Bytes page = 0;         // of those that see all tokens
  Bytes window_page = 0;  // of those with a sliding window
  Bytes states = 0;       // of the recurrent ones, in all slots

  CacheBytes operator+(const CacheBytes& other) const {
    return {page + other.page, window_page + other.window_page, states + other.states};
  }
  CacheBytes operator-(const CacheBytes& other) const {
    return {page - other.page, window_page - other.window_page, states - other.states};
  }
};

class Footprint {
 public:
  Footprint(const graph::Graph& model, const Shape& shape);

  // The matrices, any share of which may stay on disk. A table that the head multiplies too counts for the input stage.
  Bytes weight_bytes(std::size_t stage) const { return weight_bytes_[stage]; }

  // Always in memory, wherever the stages run: the vectors, and the pager's tables.
  Bytes fixed_weight_bytes() const { return fixed_weight_bytes_; }

  // The buffer through which matrices are read, at load and in a pass.
  Bytes ring_bytes(int slots) const;

  const CacheBytes& cache(std::size_t stage) const { return caches_[stage]; }

  // The same wherever the stages run.
  Bytes scratch_bytes() const { return scratch_bytes_; }

  const graph::ScratchLayout& scratch() const { return scratch_; }

 private:
  std::vector<Bytes> weight_bytes_;
  std::vector<CacheBytes> caches_;
  graph::ScratchLayout scratch_;
  Bytes fixed_weight_bytes_ = 0;
  Bytes slot_bytes_ = 0;
  Bytes scratch_bytes_ = 0;
};

// Throws Failure::usage unless the model's heads can be cached in this type.
void check_kv_type(const graph::Graph& model, gguf::Type kv_type);

}  // namespace snug::cpu
