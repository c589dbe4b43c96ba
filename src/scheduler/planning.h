// The plan that a model is loaded with, and the plans that replace it when its process is lost.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "scheduler/this_machine.h"

namespace snug::scheduler {

inline constexpr int default_parallel = 8;

// The message holds the reason and the suggestions.
class Refused : public Error {
 public:
  explicit Refused(const plan::Refusal& refusal);
  const plan::Refusal& refusal() const { return *refusal_; }

 private:
  std::shared_ptr<const plan::Refusal> refusal_;
};

// Sets the context and `parallel` for a load that is to serve every later request. Pure.
// The context is the planner's default, or the longest of `contexts` that fits if that is longer. Without `parallel`,
// as many sequences run at once as cost little.
plan::Wishes wishes_for_serving(const graph::Graph& model, const plan::Machine& machine, plan::Wishes wishes,
                                std::optional<int> parallel, std::vector<int> contexts);

// For WorkerHooks::replan. The model must outlive it.
class Replanner {
 public:
  // `cards` are those that the first plan was made for.
  Replanner(const graph::Graph& model, ModelFiles files, plan::Wishes wishes, std::vector<plan::Gpu> cards,
            plan::Plan first)
      : model_(&model),
        files_(std::move(files)),
        wishes_(std::move(wishes)),
        cards_(std::move(cards)),
        latest_(std::move(first)) {}

  // Keeps the context if it still fits, so that the answer goes on as it would have, however slowly. If not, one that
  // the wishes name is refused. Remembers the ceilings for later runs. Throws Refused.
  // `warn` is told what the plan has lost: part of the context, the draft model, or images.
  plan::Plan plan(const Ceilings& ceilings, const Sharing& sharing, const Warn& warn);

 private:
  void remember_new(const Ceilings& ceilings);

  const graph::Graph* model_;
  ModelFiles files_;
  plan::Wishes wishes_;
  std::vector<plan::Gpu> cards_;
  plan::Plan latest_;
  Ceilings remembered_;
};

}  // namespace snug::scheduler
