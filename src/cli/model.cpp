#include "cli/model.h"

#include <algorithm>
#include <utility>

#include "gguf/adapter.h"
#include "gguf/format.h"
#include "graph/state.h"
#include "models/models.h"
#include "os/memory.h"
#include "plan/editions.h"
#include "plan/spread.h"
#include "scheduler/draft_tokens.h"
#include "service/parameters.h"
#include "store/preview.h"
#include "store/reference.h"

namespace snug::cli {
namespace {

void check_is_adapter(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored) || path.ends_with(".safetensors")) {
    fail(Failure::usage, "--lora takes a GGUF file: to convert {}, name it after ADAPTER in a Modelfile", path);
  }
  const os::InputFile file(path);
  try {
    gguf::read_adapter_header(file);
  } catch (const Error& error) {
    fail(error.failure(), "{}: {}", path, error.what());
  }
}

// That --mmproj and --lora add to the model's own.
std::vector<std::filesystem::path> added_files(const Options& options) {
  for (const std::string& path : options.adapters) check_is_adapter(path);
  std::vector<std::filesystem::path> files;
  if (options.projector) {
    files.push_back(*options.projector);
    if (!gguf::is_projector(gguf::open(files).header.metadata)) {
      fail(Failure::usage, "{} is not a vision projector, which --mmproj takes", options.projector->string());
    }
  }
  files.insert(files.end(), options.adapters.begin(), options.adapters.end());
  return files;
}

// Has no parts if it is only previewed.
gguf::ModelFile open_model(const Options& options, Console& console) {
  if (!is_previewed(options)) return gguf::open(obtain_model(options, console), options.adapter_scales);
  ProgressDisplay progress(console, Unit::bytes);
  return {.header = store::preview_header(std::get<store::HubName>(store::resolve(options.model)), added_files(options),
                                          options.adapter_scales, progress.callback())};
}

}  // namespace

std::filesystem::path store_folder(const Options& options) {
  return options.models ? *options.models : store::Store::default_directory();
}

store::Store open_store(const Options& options) { return store::Store(store_folder(options)); }

bool can_be_pulled(std::string_view model) {
  const store::Reference reference = store::resolve(model);
  return std::holds_alternative<store::HubName>(reference) ||
         (std::holds_alternative<store::Name>(reference) && !store::is_meant_as_path(model));
}

bool is_previewed(const Options& options) {
  return options.command == Command::plan && std::holds_alternative<store::HubName>(store::resolve(options.model)) &&
         !open_store(options).find(options.model);
}

std::vector<std::filesystem::path> obtain_model(const Options& options, Console& console) {
  const std::vector<std::filesystem::path> added = added_files(options);
  ProgressDisplay progress(console, Unit::bytes);
  std::vector<std::filesystem::path> files =
      open_store(options).obtain(options.model, progress.callback(), options.insecure).files;
  os::trim_heap();
  files.insert(files.end(), added.begin(), added.end());
  return files;
}

plan::Machine read_machine(const Options& options, Console& console) {
  return scheduler::read_machine(store_folder(options), console.warn_callback());
}

plan::Refusal with_published_editions(plan::Refusal refusal, std::string_view model) {
  const store::Reference reference = store::resolve(model);
  const auto* name = std::get_if<store::HubName>(&reference);
  if (name == nullptr || refusal.weights_room == 0) return refusal;
  std::vector<plan::Edition> editions;
  for (const store::Offer& offer : store::preview_offers(*name)) {
    editions.push_back({fmt::format("hf.co/{}:{}", name->id(), offer.tag), offer.size});
  }
  plan::suggest_published(editions, refusal);
  return refusal;
}

OpenedModel::OpenedModel(const Options& options, Console& console)
    : console_(console), wishes_(options.wishes), context_ceiling_(options.context_ceiling) {
  gguf::ModelFile file = open_model(options, console);
  graph_ = models::build_graph(file.header);
  files_ = scheduler::files_of(file);
  header_ = std::move(file.header);
  if (!options.draft) return;

  const gguf::ModelFile draft = open_model(
      {.command = options.command, .model = *options.draft, .models = options.models, .insecure = options.insecure},
      console);
  draft_ = models::build_graph(draft.header);
  if (graph::is_recurrent(draft_)) {
    fail(Failure::usage, "{} cannot draft, because its recurrent layers cannot take back a wrong guess",
         *options.draft);
  }
  if (const auto difference = scheduler::difference_in_tokens(header_.metadata, draft.header.metadata)) {
    fail(Failure::usage, "{} cannot draft for {}, because their tokens differ: {}", *options.draft, options.model,
         *difference);
  }
  draft_files_ = scheduler::files_of(draft);
  wishes_.draft = &draft_;
}

scheduler::Planned OpenedModel::plan_for_this_machine() const {
  return scheduler::plan_for_this_machine(graph_, files_, wishes_, {}, console_.warn_callback());
}

plan::Plan OpenedModel::plan_or_refuse(scheduler::Planned planned) const {
  if (context_ceiling_)
    service::keep_under_ceiling(planned.outcome, *context_ceiling_, graph_, planned.machine, wishes_);
  if (const auto* refusal = std::get_if<plan::Refusal>(&planned.outcome)) throw Refused(*refusal);
  auto& plan = std::get<plan::Plan>(planned.outcome);
  if (context_ceiling_ && plan.context < *context_ceiling_) {
    console_.warn(service::lowered_context_warning(*context_ceiling_, plan.context, graph_.trained_context, "--ctx"));
  }
  for (const std::string& warning : plan.warnings) console_.warn(warning);
  return std::move(plan);
}

LoadedModel::LoadedModel(
    const Options& options, Console& console,
    const std::function<void(const gguf::Header&, const graph::Graph&, const plan::Plan&)>& use_header)
    : console_(console), model_(options, console), load_progress_(console, Unit::bytes) {
  scheduler::Planned planned = model_.plan_for_this_machine();
  const plan::Plan plan = model_.plan_or_refuse(planned);
  for (const std::string& note : plan::notes_on_hosts(plan)) console.note(printable(note));
  replanner_.emplace(graph(), model_.files(), model_.wishes(), std::move(planned.machine.gpus), plan);

  while_loading_ = [&] {
    if (const gguf::Header header = model_.take_header(); use_header) use_header(header, graph(), plan);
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
      .notice = console.warn_callback(),
      .replan = [this](const scheduler::Ceilings& ceilings) { return replan(ceilings); },
  };
  worker_ = std::make_unique<scheduler::Worker>(model_.files(), plan, hooks, model_.draft_files());
  work_while_loading();
  load_progress_.finish();
}

std::optional<scheduler::Event> LoadedModel::next_event() { return worker_->next(std::chrono::milliseconds(100)); }

plan::Plan LoadedModel::replan(const scheduler::Ceilings& ceilings) {
  load_progress_.finish();
  return replanner_->plan(ceilings, {}, console_.warn_callback());
}

}  // namespace snug::cli
