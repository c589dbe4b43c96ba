// Reads the real machine, and plans for it.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "plan/machine.h"
#include "plan/plan.h"
#include "scheduler/ceilings.h"
#include "scheduler/model_files.h"

namespace snug::scheduler {

// Gets one sentence for each failure that costs cards.
using Warn = std::function<void(std::string_view)>;

// This machine as it is now. The memory that this process holds counts as available, since a plan allows for it.
// Speeds are measured once, briefly, and remembered. The disk is the one that holds `folder`: its speed is 0 unless it
// is remembered or a file in there shows it. `folder` may be that file. Wishes for no card save the search for them.
plan::Machine read_machine(const std::filesystem::path& folder = {}, const Warn& warn = {},
                           const plan::Wishes& wishes = {});

struct Planned {
  plan::Machine machine;  // as the planner saw it
  std::variant<plan::Plan, plan::Refusal> outcome;
};

// For a server, whose other models will make room. A plan is made as if they were not there.
struct Sharing {
  std::optional<Bytes> available;              // on the host
  Bytes server_bytes = 0;                      // that have been taken off that
  std::map<std::string, Bytes> free_on_cards;  // by id
  std::shared_ptr<const plan::Peers> peers;    // if they have just been asked

  // The wishes for one model, from those for the whole server.
  plan::Wishes for_a_model(plan::Wishes wishes) const;
};

// Reads as much of this machine as the model needs. Remembered ceilings apply as well as `ceilings`.
// The host's is never the cause of a refusal.
Planned plan_for_this_machine(const graph::Graph& model, const ModelFiles& files, const plan::Wishes& wishes,
                              const Ceilings& ceilings = {}, const Warn& warn = {}, const Sharing& sharing = {});

}  // namespace snug::scheduler
