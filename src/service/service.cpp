#include "service/service.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "service/state.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::service {
namespace {

bool names_served(const Settings& settings, std::string_view name) {
  if (!settings.served) return false;
  const auto untagged = [](std::string_view text) {
    std::string lower = lower_case(text);
    if (lower.ends_with(":latest")) lower.resize(lower.rfind(':'));
    return lower;
  };
  return name.empty() || untagged(name) == untagged(settings.served->name);
}

// As the store lists it, whichever letter case and host the request has.
std::string listed_name(const std::filesystem::path& store, std::string_view name) {
  const std::optional<store::HubName> hub = store::parse_hub_name(name);
  const std::optional<store::Name> parsed = hub ? store::stored_name(*hub) : store::parse_name(name);
  if (!parsed) return std::string(name);
  return store::name_filed_at(store::Layout(store).manifest_path(*parsed)).value_or(*parsed).tagged();
}

std::string only_loaded_name(const scheduler::Scheduler& scheduler) {
  const std::vector<scheduler::Snapshot::Model> models = scheduler.snapshot().models;
  if (models.size() != 1) fail(Failure::usage, "model is required, since {} are loaded, not one", models.size());
  return models.front().name;
}

Located locate(const State& state, const Target& target) {
  const std::optional<Settings::Served>& served = state.settings.served;
  const auto the_served = [&] {
    return Located{served->name, served->files, served->definition, served->adapter_scales};
  };
  if (names_served(state.settings, target.model)) return the_served();
  const std::string name = target.model.empty() ? only_loaded_name(state.scheduler) : target.model;
  const bool falls_back = served && target.any_name;
  std::optional<store::LocalModel> found;
  try {
    found = state.store.find(name);
  } catch (const Error& error) {
    if (!falls_back || error.failure() != Failure::usage) throw;
  }
  if (found) return {listed_name(state.settings.store, name), std::move(found->files), state.store.definition(name)};
  if (falls_back) return the_served();
  throw UnknownModel(fmt::format("model '{}' not found", store::printable(name)));
}

store::Entry entry_of(const Settings::Served& served, const Settings& settings, const store::Store& store) {
  for (store::Entry& entry : store.list(served.name).entries) {
    if (!names_served(settings, entry.name)) continue;
    const std::optional<store::LocalModel> found = store.find(entry.name);
    if (found && found->files == served.files) return std::move(entry);
  }
  store::Entry entry{.name = served.name};
  const gguf::ModelFile file = gguf::open(served.files);
  entry.details = store::details_of(file.header);
  for (const os::InputFile& part : file.parts) entry.size += part.size();
  const os::FileVersion version = file.parts.front().version();
  entry.modified += std::chrono::duration_cast<std::chrono::system_clock::duration>(
      std::chrono::nanoseconds(version.modified_nanoseconds));
  // It has no manifest, and clients want a digest that changes when the model does.
  entry.digest = store::sha256_hex(fmt::format("{} {} {}", served.name, entry.size, version.modified_nanoseconds));
  return entry;
}

}  // namespace

State::State(Settings chosen)
    : settings(std::move(chosen)),
      store(settings.store, store::Reach::names),
      served_entry(settings.served ? std::optional(entry_of(*settings.served, settings, store)) : std::nullopt),
      scheduler(settings.scheduler) {}

std::shared_ptr<const OpenModel> State::open(const Target& target) { return models.open(locate(*this, target)); }

void State::log(std::string_view sentence) const {
  if (settings.scheduler.log) settings.scheduler.log(sentence);
}

Errand::Errand(State& state, const Target& target) : state_(state), model_(state.open(target)), needs_(target.needs) {
  const Parameters& own = model_->parameters;
  const int trained = model_->weights.graph->trained_context;
  usage_.model = target.model.empty() ? model_->name : target.model;
  usage_.warnings = model_->warnings;
  if (!needs_.gpu_layers) needs_.gpu_layers = own.gpu_layers;
  if (needs_.gpu_layers.value_or(0) < 0) needs_.gpu_layers.reset();

  const std::optional<int> servers = state.settings.scheduler.context_for(*model_->weights.graph);
  if (!needs_.context) {
    usage_.context = std::min(servers.value_or(trained), own.context_ceiling.value_or(plan::max_context));
    return;
  }
  if (*needs_.context < 1) fail(Failure::usage, "a context cannot have {} tokens", *needs_.context);
  if (*needs_.context > trained) {
    usage_.warnings.push_back(fmt::format("num_ctx is lowered from {} to {}, the length that the model was trained for",
                                          *needs_.context, trained));
    needs_.context = trained;
  }
  usage_.context = *needs_.context;
}

Errand::~Errand() {
  const std::scoped_lock lock(state_.totals_mutex);
  Totals& totals = state_.totals;
  totals.requests += 1;
  if (!acquired_) return;
  totals.prompt_tokens += static_cast<std::uint64_t>(usage_.prompt_tokens - usage_.reused_tokens);
  totals.reused_tokens += static_cast<std::uint64_t>(usage_.reused_tokens);
  totals.answer_tokens += static_cast<std::uint64_t>(usage_.answer_tokens);
  totals.prompt_time += usage_.prompt_time;
  totals.answer_time += usage_.answer_time;
}

scheduler::Turn& Errand::acquire(const std::stop_token& stop) {
  turn_ = state_.scheduler.acquire(model_->weights, needs_, stop);
  acquired_ = true;
  usage_.load_time = turn_->load_time();
  usage_.context = std::min(usage_.context, turn_->context());
  const std::optional<int> ceiling = model_->parameters.context_ceiling;
  if (!needs_.context && ceiling && usage_.context < *ceiling) {
    usage_.warnings.push_back(lowered_context_warning(*ceiling, usage_.context, model_->weights.graph->trained_context,
                                                      "a request's num_ctx"));
  }
  return *turn_;
}

void Errand::report_dropped(int tokens, std::string_view what) {
  if (tokens == 0) return;
  usage_.dropped_tokens += tokens;
  usage_.warnings.push_back(fmt::format("dropped {} tokens, {}, to fit the context of {}", tokens, what, context()));
  state_.log(fmt::format("{}: {}", model_->name, usage_.warnings.back()));
}

Usage Errand::finish() {
  turn_.reset();
  usage_.total_time = std::chrono::steady_clock::now() - start_;
  return usage_;
}

Service::Service(Settings settings) : state_(std::make_unique<State>(std::move(settings))) {}
Service::~Service() = default;

Usage Service::load(const Target& target, const std::stop_token& stop) {
  Errand errand(*state_, target);
  errand.acquire(stop);
  return errand.finish();
}

// The name may have had other weights when it was loaded, and its weights may be loaded under another name.
void Service::unload(const Target& target) {
  const std::vector<scheduler::Snapshot::Model> loaded = state_->scheduler.snapshot().models;
  Located located;
  try {
    located = locate(*state_, target);
  } catch (const UnknownModel&) {
    // It may have left the store since it was loaded.
    const std::string name = lower_case(listed_name(state_->settings.store, target.model));
    const auto found = std::ranges::find(loaded, name, [](const auto& model) { return lower_case(model.name); });
    if (found == loaded.end()) throw;
    located.name = found->name;
  }
  for (const scheduler::Snapshot::Model& model : loaded) {
    if (model.name == located.name ||
        std::ranges::is_permutation(model.files.paths, located.files, std::equal_to<std::filesystem::path>())) {
      state_->scheduler.unload(model.files);
    }
  }
}

// A worker would keep the room of deleted weights on the disk.
void Service::remove(std::string_view name) {
  state_->store.remove(name);
  for (const scheduler::Snapshot::Model& model : state_->scheduler.snapshot().models) {
    const auto is_gone = [](const std::string& path) { return !std::filesystem::exists(path); };
    if (std::ranges::any_of(model.files.paths, is_gone)) state_->scheduler.unload(model.files);
  }
}

std::shared_ptr<const Model> Service::open(const Target& target) { return state_->open(target); }

std::vector<store::Entry> Service::list() const {
  std::vector<store::Entry> entries = state_->store.list("").entries;
  if (!state_->served_entry) return entries;
  std::erase_if(entries, [&](const store::Entry& entry) { return names_served(state_->settings, entry.name); });
  entries.insert(entries.begin(), *state_->served_entry);
  return entries;
}

const Settings& Service::settings() const { return state_->settings; }
const store::Store& Service::store() const { return state_->store; }
scheduler::Scheduler& Service::model_scheduler() { return state_->scheduler; }
scheduler::Snapshot Service::snapshot() const { return state_->scheduler.snapshot(); }

Totals Service::totals() const {
  const std::scoped_lock lock(state_->totals_mutex);
  return state_->totals;
}

}  // namespace snug::service
