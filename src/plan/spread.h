// A model on several hosts. The leader, which is the planned machine itself, looks up the tokens. Their rows go round
// the other hosts, each of which has a run of layers, and come back for the last layers and the head.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "graph/share.h"
#include "plan/peers.h"
#include "plan/plan.h"

namespace snug::plan {

// Another host's part. The plan is that of graph::share_of its layers, for this machine and these wishes.
struct Share {
  Contact contact;
  Link link;
  bool beside_leader = false;  // on the same system
  graph::Layers layers;
  Machine machine;
  Wishes wishes;
  Plan plan;
};

// The Plan that holds it is that of the leader's share, but its speeds are those of the whole.
struct Spread {
  std::vector<Share> shares;  // in the order of their layers; none if the leader is best alone
  graph::Layers own;
  int pass_tokens = 0;      // the most that one pass takes
  int parcel_tokens = 0;    // and that go from host to host at once
  int overhead_tokens = 1;  // a parcel costs as much as so many more tokens in it would
  int groups = 1;           // of answers, that are best on their way at once
  std::vector<LeftOut> left_out;
  Hosts hosts;
};

inline bool is_spread(const Plan& plan) { return plan.spread && !plan.spread->shares.empty(); }

// For make_plan, where the machine has peers.
std::variant<Plan, Refusal> spread_plan(const graph::Graph& model, const Machine& machine, const Wishes& wishes);

// Plans a share again, for when more is known of its machine. Throws Failure::memory if it no longer serves.
Plan plan_share_again(const graph::Graph& model, const Share& share);

std::string layers_in_words(graph::Layers layers);  // counted from 1

// Which host has what, and which is left out: a sentence for each.
std::vector<std::string> notes_on_hosts(const Plan& plan);

}  // namespace snug::plan
