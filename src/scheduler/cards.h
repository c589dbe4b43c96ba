// This machine's cards, as the planner wants them.
#pragma once

#include <vector>

#include "plan/machine.h"
#include "plan/plan.h"
#include "scheduler/ceilings.h"
#include "scheduler/probe.h"
#include "scheduler/this_machine.h"

namespace snug::scheduler {

// Its probe holds a driver's memory, so it must be gone before a worker starts.
class Cards {
 public:
  explicit Cards(Warn warn, Probe::Patience patience = {}) : warn_(std::move(warn)), probe_(patience) {}

  // A card that fails keeps its place in the list, by which flags may name it, and gets a ceiling of 0.
  // One that the wishes or its ceiling rule out is not measured.
  std::vector<plan::Gpu> read(const ModelFiles& model, const plan::Wishes& wishes, const Ceilings& ceilings);

  // Notes in `gpus`, which `read` gave, the stages that the plan's cards cannot run. Returns whether any is news.
  bool check(const plan::Plan& plan, const ModelFiles& files, std::vector<plan::Gpu>& gpus);

 private:
  void find_speeds(const gpu::Card& card, plan::Gpu& gpu, bool wanted);
  void leave_out(plan::Gpu& gpu, const Error& error) const;

  Warn warn_;
  Probe probe_;
  std::vector<gpu::Card> cards_;
};

}  // namespace snug::scheduler
