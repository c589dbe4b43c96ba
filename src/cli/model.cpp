#include "cli/model.h"

#include <algorithm>
#include <utility>

#include "cli/model_settings.h"
#include "models/models.h"
#include "os/memory.h"
#include "plan/search.h"
#include "scheduler/draft_tokens.h"

namespace snug::cli {
namespace {

constexpr int least_context = 256;  // of a restart that has to shorten it

std::string describe(const plan::Refusal& refusal) {
  std::string text = refusal.reason;
  for (const std::string& suggestion : refusal.suggestions) text += "\n  - " + suggestion;
  return text;
}

std::filesystem::path store_folder(const Options& options) {
  return options.models ? *options.models : store::Store::default_directory();
}

std::vector<std::filesystem::path> obtain(const std::string& name, const Options& options, Console& console) {
  ProgressDisplay progress(console, Unit::bytes);
  std::vector<std::filesystem::path> files =
      open_store(options).obtain(name, progress.callback(), options.insecure).files;
  os::trim_heap();
  return files;
}

scheduler::Warn warnings_to(Console& console) {
  return [&console](std::string_view sentence) { console.warn(sentence); };
}

}  // namespace

Refused::Refused(const plan::Refusal& refusal)
    : Error(Failure::memory, describe(refusal)), refusal_(std::make_shared<plan::Refusal>(refusal)) {}

store::Store open_store(const Options& options) { return store::Store(store_folder(options)); }

std::vector<std::filesystem::path> obtain_model(const Options& options, Console& console) {
  return obtain(options.model, options, console);
}

plan::Machine read_machine(const Options& options, Console& console) {
  return scheduler::read_machine(store_folder(options), warnings_to(console));
}

plan::Plan plan_or_refuse(std::variant<plan::Plan, plan::Refusal> outcome, Console& console) {
  if (const auto* refusal = std::get_if<plan::Refusal>(&outcome)) throw Refused(*refusal);
  auto& plan = std::get<plan::Plan>(outcome);
  for (const std::string& warning : plan.warnings) console.warn(warning);
  return std::move(plan);
}

OpenedModel::OpenedModel(const Options& options, Console& console) : console_(console), wishes_(options.wishes) {
  gguf::ModelFile file = gguf::open(obtain_model(options, console));
  graph_ = models::build_graph(file.header);
  files_ = scheduler::files_of(file);
  header_ = std::move(file.header);
  if (!options.draft) return;

  const gguf::ModelFile draft = gguf::open(obtain(*options.draft, options, console));
  draft_ = models::build_graph(draft.header);
  if (const auto difference = scheduler::difference_in_tokens(header_.metadata, draft.header.metadata)) {
    fail(Failure::usage, "{} cannot draft for {}, because their tokens differ: {}", *options.draft, options.model,
         *difference);
  }
  draft_files_ = scheduler::files_of(draft);
  wishes_.draft = &draft_;
}

scheduler::Planned OpenedModel::plan_for_this_machine() const {
  return scheduler::plan_for_this_machine(graph_, files_, wishes_, {}, warnings_to(console_));
}

LoadedModel::LoadedModel(const Options& options, Console& console,
                         const std::function<void(const gguf::Header&, const plan::Plan&)>& use_header)
    : console_(console), model_(options, console), load_progress_(console, Unit::bytes) {
  scheduler::Planned planned = model_.plan_for_this_machine();
  apply_context_ceiling(planned.outcome, options.context_ceiling, graph(), planned.machine, model_.wishes(), console);
  const plan::Plan plan = plan_or_refuse(std::move(planned.outcome), console);
  cards_ = std::move(planned.machine.gpus);
  context_ = plan.context;

  while_loading_ = [&] {
    if (const gguf::Header header = model_.take_header(); use_header) use_header(header, plan);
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
      .notice = warnings_to(console),
      .replan = [this](const scheduler::Ceilings& ceilings) { return replan(ceilings); },
  };
  worker_ = std::make_unique<scheduler::Worker>(model_.files(), plan, hooks, model_.draft_files());
  work_while_loading();
  load_progress_.finish();
}

std::optional<scheduler::Event> LoadedModel::next_event() { return worker_->next(std::chrono::milliseconds(100)); }

// One that is written again would never run out.
void LoadedModel::remember_new(const scheduler::Ceilings& ceilings) {
  if (ceilings.host && ceilings.host != remembered_.host)
    scheduler::remember_host_ceiling(model_.files(), *ceilings.host);
  for (const plan::Gpu& card : cards_) {
    const auto found = ceilings.cards.find(card.id);
    if (found != ceilings.cards.end() && found->second != remembered_.cards[card.id]) {
      scheduler::remember_ceiling(model_.files(), card, found->second);
    }
  }
  remembered_ = ceilings;
}

// Keeps the context if it still fits, so that the answer goes on as it would have, however slowly.
plan::Plan LoadedModel::replan(const scheduler::Ceilings& ceilings) {
  load_progress_.finish();
  remember_new(ceilings);
  plan::Wishes wishes = model_.wishes();
  wishes.min_speed = 0;
  const auto attempt = [&](int context) {
    wishes.context = context;
    try {
      return scheduler::plan_for_this_machine(graph(), model_.files(), wishes, ceilings);
    } catch (const Error& error) {
      if (error.failure() != Failure::usage) throw;
    }
    // The wishes were sound at first, so a card that they count on has gone.
    wishes.devices.emplace();
    wishes.gpu_memory.clear();
    return scheduler::plan_for_this_machine(graph(), model_.files(), wishes, ceilings);
  };
  scheduler::Planned planned = attempt(context_);
  if (auto* plan = std::get_if<plan::Plan>(&planned.outcome)) return std::move(*plan);
  if (!model_.wishes().context) {
    const auto longest = plan::largest_passing(least_context, context_, [&](int context) {
      wishes.context = context;
      return std::holds_alternative<plan::Plan>(plan::make_plan(graph(), planned.machine, wishes));
    });
    // A little under it, since the machine is read once more.
    if (longest) planned = attempt(*longest - *longest / 32);
  }
  plan::Plan smaller = plan_or_refuse(std::move(planned.outcome), console_);
  context_ = smaller.context;
  return smaller;
}

}  // namespace snug::cli
