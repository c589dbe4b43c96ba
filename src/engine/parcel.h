// What goes from host to host: some tokens of a pass, their rows, and what has happened to the caches before them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/page_table.h"
#include "graph/batch.h"

namespace snug::engine {

// A change to the leader's caches, which the other hosts repeat. The functions of Devices say what the numbers mean.
struct CacheStep {
  enum class Kind { resize, mark, slide, checkpoint, fork_checkpoint, fallback, share };

  Kind kind = Kind::resize;
  int sequence = 0;
  int count = 0;  // of tokens or pages
  int donor = 0;
  backends::Marks marks;
};

// It keeps its room from one use to the next.
struct Parcel {
  std::vector<CacheStep> steps;
  std::vector<Token> tokens;
  std::vector<graph::Run> runs;
  std::vector<graph::Sight> sights;  // their rows are the leader's, and do not travel

  graph::Batch batch(std::span<const int> output_rows = {}) const { return {tokens, runs, output_rows, sights}; }

  // Overwrites `buffer`, and returns a view of it.
  std::string_view encode(std::span<const float> rows, std::string& buffer) const;

  // Returns the rows, which lie in the message.
  std::string_view decode(std::string_view message);
};

// The leader's way through the other hosts. Each function may throw for a host that is lost.
class Circuit {
 public:
  virtual ~Circuit() = default;

  virtual void send(std::string_view parcel) = 0;

  // Those with tokens come back, in order. One lasts until the next is received.
  virtual std::string_view receive() = 0;

  // While no parcel is on its way.
  virtual void check() = 0;
};

}  // namespace snug::engine
