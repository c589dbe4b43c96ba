#include "cli/serve_command.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <mutex>

#include "api/router.h"
#include "chat/jinja/budget.h"
#include "cli/commands.h"
#include "cli/model.h"
#include "cli/model_settings.h"
#include "cli/peer_settings.h"
#include "http/server.h"
#include "models/models.h"
#include "os/memory.h"
#include "os/process.h"

namespace snug::cli {
namespace {

constexpr scheduler::Seconds for_ever{-1};

// One dated line for each sentence, from any thread.
class Log {
 public:
  explicit Log(Console& console) : console_(console) {}

  void operator()(std::string_view sentence) {
    std::string line = fmt::format("{:%F %T} {}", fmt::localtime(std::time(nullptr)), sentence);
    std::ranges::replace(line, '\n', ' ');
    const std::scoped_lock lock(mutex_);
    console_.note(line);
  }

 private:
  Console& console_;
  std::mutex mutex_;
};

scheduler::Loadable open_draft(Options options, Console& console) {
  options.model = *options.draft;
  options.adapters.clear();
  options.projector.reset();
  const gguf::ModelFile file = gguf::open(obtain_model(options, console));
  return {options.model, scheduler::files_of(file), std::make_shared<graph::Graph>(models::build_graph(file.header))};
}

service::Settings::Served open_served(const Options& options, Console& console) {
  store::Definition definition = with_model_settings(options, console).definition;
  const std::filesystem::path path = std::filesystem::absolute(options.model).lexically_normal();
  const std::string file_name = (path.has_filename() ? path : path.parent_path()).filename().string();
  std::error_code ignored;
  return {options.serve.alias.value_or(std::filesystem::exists(path, ignored) ? file_name : options.model),
          obtain_model(options, console), std::move(definition), options.adapter_scales};
}

std::vector<std::string> settings_without_effect(Options options) {
  std::vector<std::string> names = options.serve.without_effect;
  for (std::string& name : variables_without_effect()) names.push_back(std::move(name));
  if (!options.model.empty()) return names;
  if (options.projector) names.emplace_back("--mmproj without MODEL");
  if (options.serve.alias) names.emplace_back("--alias without MODEL");
  for (const SettingGroup& group : declare_settings(options)) {
    for (const Setting& setting : group.settings) {
      if (group.title == served_model_title && options.given.contains(setting.name)) {
        names.push_back(fmt::format("--{} without MODEL", setting.name));
      }
    }
  }
  return names;
}

}  // namespace

service::Settings service_settings(const Options& options, Console& console,
                                   std::function<void(std::string_view)> log) {
  const ServeOptions& serve = options.serve;
  service::Settings settings{.store = store_folder(options)};
  scheduler::Settings& scheduler = settings.scheduler;
  scheduler.wishes = options.wishes;
  scheduler.within_trained = options.given.contains("OLLAMA_CONTEXT_LENGTH");
  if (options.given.contains("parallel")) scheduler.parallel = options.wishes.parallel;
  scheduler.max_queue = serve.max_queue;
  scheduler.max_loaded = serve.max_loaded;
  scheduler.keep_alive = serve.keep_alive.value_or(scheduler.keep_alive);
  scheduler.load_timeout = serve.load_timeout.value_or(scheduler.load_timeout);
  if (scheduler.load_timeout.count() <= 0) scheduler.load_timeout = std::chrono::years(1);
  scheduler.log = std::move(log);
  if (options.draft) scheduler.draft = open_draft(options, console);
  if (!options.model.empty()) settings.served = open_served(options, console);
  return settings;
}

Bytes body_budget(const Options& options) {
  const Bytes available = os::read_host_memory().available;
  return std::clamp(std::min(available, options.wishes.memory.value_or(available)) / 8, 8 * MiB, 1 * GiB);
}

void limit_templates(Bytes body_budget) { chat::jinja::limit_memory(2 * body_budget); }

void serve_command(const Options& options, Console& console) {
  if (options.model.empty() && !options.adapters.empty()) fail(Failure::usage, "--lora needs a MODEL to adapt");
  os::prepare_for_many_clients();
  os::exit_on_stop_signals();
  const ServeOptions& serve = options.serve;
  // First, so that a port in use is found before a download or a load. Early clients wait.
  http::Server server(options.address, {.connections = static_cast<std::size_t>(serve.max_connections),
                                        .patience = std::chrono::seconds(serve.timeout_seconds)});
  Log log(console);
  if (const std::vector<std::string> names = settings_without_effect(options); !names.empty()) {
    log(fmt::format("these have no effect in snug: {}", fmt::join(names, ", ")));
  }
  if (!server.is_loopback() && options.api_keys.empty()) {
    log("anyone who reaches this address can run, pull and delete models: --api-key prevents that");
  }

  const Bytes budget = body_budget(options);
  limit_templates(budget);
  service::Service service(service_settings(options, console, std::ref(log)));
  log(fmt::format("the store is {}", service.settings().store.string()));
  if (service.settings().served) {
    const service::Usage usage = service.load({.needs = {.keep_alive = serve.keep_alive.value_or(for_ever)}}, {});
    for (const std::string& warning : usage.warnings) log(warning);
  }
  api::Router router(service, {server.is_loopback(), serve.origins, options.api_keys}, budget, std::ref(log));
  server.run([&](http::Exchange& exchange) { router.answer(exchange); },
             [&] { log("listening on " + server.address().url()); });
  log("stopped");
}

}  // namespace snug::cli
