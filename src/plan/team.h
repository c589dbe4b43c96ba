// Which hosts run a model, and where it is cut between them.
#pragma once

#include <optional>
#include <vector>

#include "graph/share.h"
#include "plan/peers.h"
#include "plan/placement.h"

namespace snug::plan {

// One host, with only what the others of its team leave it.
struct Member {
  const Peer* peer = nullptr;  // none for the leader
  Machine machine;
  Wishes wishes;
  Bytes allowance = 0;  // for MPI and the rows on their way, which has been taken off the machine and the wishes
  int neighbours = 1;   // ranks that share its cores, itself included
  graph::Layers layers;
};

// A member's layers, as the planner takes a model.
struct SharePuzzle {
  SharePuzzle(const graph::Graph& model, const Member& member);

  graph::Graph graph;
  Machine machine;  // its cards' stages are numbered as the share's
  Wishes wishes;
  Budget budget;
  Problem problem;
};

struct Team {
  std::vector<Member> members;  // in the order of their layers, so the leader is last
  std::vector<LeftOut> left_out;
  int context = 0;  // that the cuts were chosen for
  bool fits = false;
};

// The fastest for a usual request. A host joins only if that gains clearly, and hardly slows the answers.
Team choose_team(const graph::Graph& model, const Machine& machine, const Wishes& wishes, int context);

// The most tokens in a parcel, unless an image needs more.
inline constexpr int usual_parcel_tokens = 256;

// For one token's row to reach the member.
double hop_seconds(const graph::Graph& model, const Member& member);

}  // namespace snug::plan
