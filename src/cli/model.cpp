#include "cli/model.h"

#include <utility>

#include "models/models.h"
#include "os/memory.h"
#include "scheduler/this_machine.h"

namespace snug::cli {
namespace {

std::string describe(const plan::Refusal& refusal) {
  std::string text = refusal.reason;
  for (const std::string& suggestion : refusal.suggestions) text += "\n  - " + suggestion;
  return text;
}

}  // namespace

Refused::Refused(const plan::Refusal& refusal)
    : Error(Failure::memory, describe(refusal)), refusal_(std::make_shared<plan::Refusal>(refusal)) {}

store::Store open_store(const Options& options) {
  return store::Store(options.models ? *options.models : store::Store::default_directory());
}

std::vector<std::filesystem::path> obtain_model(const Options& options, Console& console) {
  ProgressDisplay progress(console, Unit::bytes);
  std::vector<std::filesystem::path> files = open_store(options).obtain(options.model, progress.callback()).files;
  os::trim_heap();
  return files;
}

plan::Plan plan_or_refuse(const graph::Graph& graph, const plan::Machine& machine, const plan::Wishes& wishes,
                          Console& console) {
  auto outcome = plan::make_plan(graph, machine, wishes);
  if (const auto* refusal = std::get_if<plan::Refusal>(&outcome)) throw Refused(*refusal);
  auto& plan = std::get<plan::Plan>(outcome);
  for (const std::string& warning : plan.warnings) console.warn(warning);
  return std::move(plan);
}

LoadedModel::LoadedModel(const Options& options, Console& console,
                         const std::function<void(const gguf::Header&, const plan::Plan&)>& use_header)
    : console_(console), wishes_(options.wishes), load_progress_(console, Unit::bytes) {
  const std::vector<std::filesystem::path> files = obtain_model(options, console);
  auto file = std::make_unique<gguf::ModelFile>(gguf::open(files));
  graph_ = models::build_graph(file->header);
  const plan::Plan plan = plan_or_refuse(graph_, scheduler::read_machine(), wishes_, console);
  context_ = plan.context;

  while_loading_ = [&] {
    if (use_header) use_header(file->header, plan);
    file.reset();
    os::trim_heap();
  };
  const auto work_while_loading = [this] {
    if (while_loading_) std::exchange(while_loading_, nullptr)();
  };
  const scheduler::WorkerHooks hooks{
      .progress =
          [this, work_while_loading](std::string_view step, std::uint64_t done, std::uint64_t total) {
            load_progress_.update(step, done, total);
            work_while_loading();
          },
      .notice = [this](std::string_view sentence) { console_.warn(sentence); },
      .replan = [this] { return replan(); },
  };
  worker_ = std::make_unique<scheduler::Worker>(files, plan, hooks);
  work_while_loading();
  load_progress_.finish();
}

std::optional<scheduler::Event> LoadedModel::next_event() { return worker_->next(std::chrono::milliseconds(100)); }

// Keeps the context if it still fits, so that the answer goes on as it would have.
plan::Plan LoadedModel::replan() {
  load_progress_.finish();
  const plan::Machine machine = scheduler::read_machine();
  plan::Wishes same = wishes_;
  same.context = context_;
  auto outcome = plan::make_plan(graph_, machine, same);
  if (auto* plan = std::get_if<plan::Plan>(&outcome)) return std::move(*plan);
  plan::Plan smaller = plan_or_refuse(graph_, machine, wishes_, console_);
  context_ = smaller.context;
  return smaller;
}

}  // namespace snug::cli
