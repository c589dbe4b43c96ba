// Keeps the hosts of a spread model busy with answers. These go round in groups: while the leader finishes one group's
// tokens, the other hosts have those of the next groups.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/job.h"
#include "engine/pipeline.h"

namespace snug::engine {

class Stagger {
 public:
  // The pipeline must outlive it.
  Stagger(Pipeline& pipeline, const graph::Graph& model, const plan::Plan& plan);

  // Sends ahead those of a pass's shares that are not on their way, and returns the group that is the first to come
  // back. Returns nothing if the pass is not just for the next tokens of several answers: then it is run as one.
  std::optional<std::span<const Share>> next_group(std::span<const Share> shares);

  // Lets what is on its way go to waste. Due before a cache of those may have changed unseen.
  void stop();

  // While there is no request.
  void rest();

 private:
  struct Sent {
    Sequence* sequence;
    RequestId id;
    int size;  // of its job
    bool ends_group;
  };

  void send(std::span<const Share> group);

  Pipeline* pipeline_;
  int groups_;
  int most_tokens_;
  std::vector<Sent> sent_;  // the oldest first
  std::vector<Share> group_;
  Parcel parcel_;
};

}  // namespace snug::engine
