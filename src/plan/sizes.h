// A model's sizes on each device, from the backends' footprints. Each is worked out once, when first asked for.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "backends/cpu/footprint.h"
#include "backends/gpu/footprint.h"
#include "plan/plan.h"

namespace snug::plan {

struct Extent {
  int context = 0;
  int kv_tokens = 0;  // whole pages
};

// What some layers' caches take on the host for so many tokens, with a pool of `window_tokens` for those with a window.
Bytes cache_bytes(const cpu::CacheBytes& layers, int tokens, int window_tokens);

// What some stages put on the host.
struct Load {
  Bytes dense = 0;    // matrices that every token reads
  Bytes experts = 0;  // of which a token reads only its own
  Bytes tables = 0;   // read by the row, so they lose nothing by staying on disk
  cpu::CacheBytes kv;

  Bytes multiplied() const { return dense + experts; }
  Bytes weights() const { return multiplied() + tables; }
};

// What a draft model adds to the host.
struct DraftSizes {
  int batch_tokens = 0;
  Bytes weights = 0;
  Bytes scratch = 0;
  cpu::CacheBytes kv;
  int window = 0;
  Bytes header = 0;
};

// One step of the ladder of batches.
struct Level {
  int batch_tokens = 0;
  int draft_tokens = 0;
};

bool can_cache_in(const graph::Graph& model, gguf::Type kv_type);

// Not thread-safe. The model must outlive it.
class Sizes {
 public:
  Sizes(const graph::Graph& model, const Wishes& wishes);

  const graph::Graph& model() const { return *model_; }
  int parallel() const { return parallel_; }
  int window() const { return window_; }
  int window_tokens(Extent extent) const;
  int draft_window_tokens(Extent extent) const;
  const DraftSizes& draft() const { return draft_; }

  // Level 0 needs the least memory.
  const Level& level(int index) const { return levels_[index]; }
  int level_for(int batch_tokens) const;  // the first with so large a batch, or else the last

  int experts() const { return experts_; }  // 1 for a dense model
  double used_experts_share() const { return static_cast<double>(used_experts_) / experts_; }
  double bytes_per_weight() const { return bytes_per_weight_; }

  // As calibration.h counts it, for a byte that a token reads.
  double work_per_weight_byte() const { return work_per_weight_byte_; }
  double work_per_kv_byte() const { return work_per_kv_byte_; }

  double parameters() const { return parameters_; }

  const Load& whole() const { return whole_; }
  const Load& of_stage(std::size_t stage) const { return stages_[stage]; }
  void take_off_host(std::size_t stage, Load& load) const;

  const cpu::Footprint& on_host(int level, bool feeds_cards) const;
  const gpu::Footprint& on_card(const gpu::Traits& traits, int level, bool borrows, Extent extent) const;

 private:
  graph::BatchLimits limits(int level) const;
  void count_weights();
  void weigh_stages();

  const graph::Graph* model_;
  int parallel_;
  int window_;
  gguf::Type kv_type_;
  DraftSizes draft_;
  std::vector<Level> levels_;
  int experts_ = 1;
  int used_experts_ = 1;
  double parameters_ = 0;
  double bytes_per_weight_ = 0;
  double work_per_weight_byte_ = 0;
  double work_per_kv_byte_ = 0;
  Load whole_;
  std::vector<Load> stages_;
  Bytes tied_bytes_ = 0;  // of a table that the head multiplies too
  mutable std::map<std::pair<int, bool>, cpu::Footprint> on_host_;
  mutable std::map<std::tuple<Bytes, Bytes, Bytes, int, bool, int>, gpu::Footprint> on_cards_;
};

}  // namespace snug::plan
