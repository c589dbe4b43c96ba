// From the MODEL argument to a plan, and to a worker that carries it out.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "base/error.h"
#include "cli/console.h"
#include "cli/options.h"
#include "cli/progress_display.h"
#include "gguf/reader.h"
#include "graph/graph.h"
#include "plan/plan.h"
#include "scheduler/worker.h"
#include "store/store.h"

namespace snug::cli {

// The message holds the reason and the suggestions.
class Refused : public Error {
 public:
  explicit Refused(const plan::Refusal& refusal);
  const plan::Refusal& refusal() const { return *refusal_; }

 private:
  std::shared_ptr<const plan::Refusal> refusal_;
};

store::Store open_store(const Options& options);

// Downloads or converts the model if the store lacks it.
std::vector<std::filesystem::path> obtain_model(const Options& options, Console& console);

// Prints the plan's warnings, or throws Refused.
plan::Plan plan_or_refuse(const graph::Graph& graph, const plan::Machine& machine, const plan::Wishes& wishes,
                          Console& console);

// A model that is planned for this machine and loaded in a worker.
class LoadedModel {
 public:
  // `use_header` is called once, while the worker loads. The header is gone afterwards.
  LoadedModel(const Options& options, Console& console,
              const std::function<void(const gguf::Header&, const plan::Plan&)>& use_header = {});
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel() = default;

  const graph::Graph& graph() const { return graph_; }
  scheduler::Worker& worker() { return *worker_; }

  // The worker's next event, or nothing after a tenth of a second or a signal.
  std::optional<scheduler::Event> next_event();

 private:
  plan::Plan replan();

  Console& console_;
  plan::Wishes wishes_;
  graph::Graph graph_;
  int context_ = 0;
  ProgressDisplay load_progress_;
  std::function<void()> while_loading_;
  std::unique_ptr<scheduler::Worker> worker_;
};

}  // namespace snug::cli
