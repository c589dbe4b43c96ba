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
#include "scheduler/planning.h"
#include "scheduler/worker.h"
#include "store/store.h"

namespace snug::cli {

using scheduler::Refused;

std::filesystem::path store_folder(const Options& options);
store::Store open_store(const Options& options);

// Whether MODEL names something in a registry or on the Hub, and not a path.
bool can_be_pulled(std::string_view model);

// Whether only MODEL's header is fetched: a plan needs no more of a model on the Hub.
bool is_previewed(const Options& options);

// Downloads or converts the model if the store lacks it.
std::vector<std::filesystem::path> obtain_model(const Options& options, Console& console);

// This machine, with the speed of the store's disk where that can be told.
plan::Machine read_machine(const Options& options, Console& console);

// For a model from the Hub, suggests a quantisation that its repository has, in place of an estimate.
plan::Refusal with_published_editions(plan::Refusal refusal, std::string_view model);

// MODEL and the draft model, obtained or previewed, and checked. No weight is read.
class OpenedModel {
 public:
  OpenedModel(const Options& options, Console& console);
  OpenedModel(const OpenedModel&) = delete;
  OpenedModel& operator=(const OpenedModel&) = delete;
  ~OpenedModel() = default;

  const graph::Graph& graph() const { return graph_; }
  const plan::Wishes& wishes() const { return wishes_; }         // the options', with the draft model
  const scheduler::ModelFiles& files() const { return files_; }  // none if previewed
  const scheduler::ModelFiles& draft_files() const { return draft_files_; }

  // At most once.
  gguf::Header take_header() { return std::move(header_); }

  scheduler::Planned plan_for_this_machine() const;

  // Keeps the context under the model's num_ctx, and prints the plan's warnings. Throws Refused.
  plan::Plan plan_or_refuse(scheduler::Planned planned) const;

 private:
  Console& console_;
  plan::Wishes wishes_;
  std::optional<int> context_ceiling_;
  gguf::Header header_;
  graph::Graph graph_;
  graph::Graph draft_;
  scheduler::ModelFiles files_;
  scheduler::ModelFiles draft_files_;
};

// A model that is planned for this machine and loaded in a worker.
class LoadedModel {
 public:
  // `use_header` is called once, while the worker loads. The header is gone afterwards.
  LoadedModel(const Options& options, Console& console,
              const std::function<void(const gguf::Header&, const graph::Graph&, const plan::Plan&)>& use_header = {});
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel() = default;

  const graph::Graph& graph() const { return model_.graph(); }
  scheduler::Worker& worker() { return *worker_; }

  // The worker's next event, or nothing after a tenth of a second or a signal.
  std::optional<scheduler::Event> next_event();

 private:
  plan::Plan replan(const scheduler::Ceilings& ceilings);

  Console& console_;
  OpenedModel model_;
  std::optional<scheduler::Replanner> replanner_;
  ProgressDisplay load_progress_;
  std::function<void()> while_loading_;
  std::unique_ptr<scheduler::Worker> worker_;
};

}  // namespace snug::cli
