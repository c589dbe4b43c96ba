#include "cli/library_host.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "api/library/calls.h"
#include "base/thread.h"
#include "cli/library_settings.h"
#include "cli/model.h"
#include "cli/serve_command.h"
#include "os/process.h"
#include "plan/plan_json.h"
#include "store/reference.h"

namespace snug::cli {
namespace {

constexpr std::size_t max_library_calls = 512;

// Of a model on the Hub, from its header alone.
json::Object previewed_plan(const Options& options) {
  Console console;
  const OpenedModel model(options, console);
  const plan::Machine machine = read_machine(options, console);
  const auto outcome = plan::make_plan(model.graph(), machine, model.wishes());
  if (const auto* refusal = std::get_if<plan::Refusal>(&outcome)) {
    throw Refused(with_published_editions(*refusal, options.model));
  }
  const auto& chosen = std::get<plan::Plan>(outcome);
  json::Object result = plan::to_json(chosen, plan::alternatives(model.graph(), machine, model.wishes(), chosen));
  if (!chosen.warnings.empty()) result.append("warnings", json::array_of(chosen.warnings));
  return result;
}

void check_can_be_had(const LibrarySettings& settings) {
  const std::string& model = settings.options.model;
  const store::Reference reference = store::resolve(model);
  if (std::holds_alternative<store::SafetensorsFolder>(reference) || open_store(settings.options).find(model)) return;
  const bool is_name = can_be_pulled(model);
  if (is_name && settings.pulls) return;
  try {
    if (!is_name) store::fail_as_missing(model);
    fail("{} is no file, nor a name in {}, and the setting `pull` is off", model,
         store_folder(settings.options).string());
  } catch (const Error& error) {
    throw store::NotFound(error.what());
  }
}

class LibraryHost {
 public:
  explicit LibraryHost(os::Channel channel) : channel_(std::move(channel)) {}

  [[noreturn]] void run() {
    while (!channel_.ended()) {
      send_replies();
      const std::optional<std::string_view> message = channel_.receive(os::Channel::forever, &bell_);
      if (message) take(library::decode_request(*message));
    }
    leave();
  }

 private:
  struct Serving {
    Serving(const Options& options, Console& console, std::function<void(std::string_view)> log)
        : service(service_settings(options, console, std::move(log))),
          body_bytes(body_budget(options)),
          budget(body_bytes, service.model_scheduler()) {
      limit_templates(body_bytes);
    }

    service::Service service;
    Bytes body_bytes;
    api::BodyBudget budget;
  };

  void take(library::Request request) {
    switch (request.kind) {
      case library::Verb::open:
        return open(request);
      case library::Verb::close:
        leave();
      case library::Verb::cancel:
        if (calls_.contains(request.call)) calls_.at(request.call).request_stop();
        return;
      default:
        return start(std::move(request));
    }
  }

  void open(const library::Request& request) {
    const std::size_t border = request.bytes.find('\0');
    std::error_code ignored;  // then a relative path is not found
    std::filesystem::current_path(request.bytes.substr(0, border), ignored);
    model_ = request.bytes.substr(border + 1);
    settings_ = request.json;
  }

  void start(library::Request request) {
    const library::CallId call = request.call;
    try {
      if (calls_.size() >= max_library_calls) fail("{} calls are under way, which is the limit", calls_.size());
      calls_[call] = start_thread("answer the call", [this, asked = std::move(request)](const std::stop_token& stop) {
        try {
          answer(asked, stop);
        } catch (const std::exception&) {
          post(asked.call, api::current_library_failure());
        }
        const std::scoped_lock lock(replies_mutex_);
        finished_.push_back(asked.call);
        bell_.ring();
      });
    } catch (const std::exception&) {
      post(call, api::current_library_failure());
    }
  }

  // On the call's own thread.
  void answer(const library::Request& request, const std::stop_token& stop) {
    const api::SendReply send = [&](library::Reply reply) { post(request.call, std::move(reply)); };
    if (!is_serving_) {
      const LibrarySettings settings = read_library_settings(model_, settings_);
      check_can_be_had(settings);
      Options planning = settings.options;
      planning.command = Command::plan;
      if (request.kind == library::Verb::plan && is_previewed(planning)) {
        return send({.kind = SNUG_DONE, .json = json::dump(previewed_plan(planning))});
      }
      start_serving(settings.options);
    }
    api::answer_library_call(request, serving_->service, serving_->budget, stop, send);
  }

  // If it fails, the next call tries again.
  void start_serving(const Options& options) {
    const std::scoped_lock lock(serving_mutex_);
    if (serving_) return;
    const auto log = [](std::string_view sentence) { Console().note(fmt::format("snug: {}", sentence)); };
    Console console;
    serving_.emplace(options, console, options.verbose ? log : std::function<void(std::string_view)>());
    is_serving_ = true;
  }

  void post(library::CallId call, library::Reply reply) {
    reply.call = call;
    std::string message = library::encode(reply);
    const std::scoped_lock lock(replies_mutex_);
    replies_.push_back(std::move(message));
    bell_.ring();
  }

  void send_replies() {
    std::unique_lock lock(replies_mutex_);
    const std::vector<std::string> replies = std::exchange(replies_, {});
    const std::vector<library::CallId> finished = std::exchange(finished_, {});
    lock.unlock();
    for (const std::string& reply : replies) channel_.send(reply);
    for (const library::CallId call : finished) calls_.erase(call);
  }

  // A download is not waited for: the store takes it up again.
  [[noreturn]] void leave() {
    if (is_serving_) {
      for (auto& [call, thread] : calls_) thread.request_stop();
      calls_.clear();
      serving_.reset();
    }
    std::_Exit(0);
  }

  os::Channel channel_;
  os::Bell bell_;
  std::string model_;
  std::string settings_;
  std::mutex serving_mutex_;
  std::optional<Serving> serving_;
  std::atomic<bool> is_serving_ = false;
  std::mutex replies_mutex_;
  std::vector<std::string> replies_;
  std::vector<library::CallId> finished_;
  std::map<library::CallId, std::jthread> calls_;
};

}  // namespace

void host_for_library() {
  LibraryHost host(os::join_parent("snug-library"));
  os::prepare_for_many_clients();
  host.run();
}

}  // namespace snug::cli
