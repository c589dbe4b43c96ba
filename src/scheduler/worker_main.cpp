// The worker's own process.
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <new>
#include <sstream>

#include "backends/gpu/cards.h"
#include "models/models.h"
#include "os/memory.h"
#include "os/process.h"
#include "scheduler/child.h"
#include "scheduler/crew.h"
#include "scheduler/messages.h"
#include "scheduler/worker.h"

namespace snug::scheduler {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds idle_pause{250};

// For tests. SNUG_TEST_WORKER_FAULT="SIGNAL N [FILE]" raises a signal in place of the Nth report. With FILE it does so
// only if that does not exist, and creates it. The parent knows only the reports, so this tries every death it can see.
class Fault {
 public:
  Fault() {
    const char* setting = std::getenv("SNUG_TEST_WORKER_FAULT");
    if (setting != nullptr) std::getline(std::istringstream(setting) >> signal_ >> reports_left_ >> std::ws, marker_);
  }

  void before_report() {
    if (reports_left_ <= 0 || --reports_left_ > 0) return;
    if (!marker_.empty() && (std::ifstream(marker_) || !std::ofstream(marker_))) return;
    std::raise(signal_);
  }

 private:
  int signal_ = 0;
  int reports_left_ = 0;
  std::string marker_;
};

class Parent {
 public:
  explicit Parent(os::Channel channel) : channel_(std::move(channel)) {}

  bool gone() const { return channel_.ended(); }

  // Waits while the parent is behind with reading, so that unread answers do not pile up.
  void tell(const Report& report) {
    fault_.before_report();
    channel_.send(encode(report, buffer_));
    channel_.flush();
  }

  std::optional<Command> command(std::chrono::milliseconds timeout) {
    const std::optional<std::string_view> message = channel_.receive(timeout);
    return message ? std::optional(decode_command(*message)) : std::nullopt;
  }

 private:
  os::Channel channel_;
  std::string buffer_;
  Fault fault_;
};

struct Model {
  graph::Graph graph;
  std::vector<os::InputFile> files;
};

// The header, whose vocabulary is large, ends here.
Model open_model(const ModelFiles& files) {
  gguf::ModelFile file = open_again(files);
  return {models::build_graph(file.header), std::move(file.parts)};
}

void obey(Command command, engine::Engine& engine, Parent& parent) {
  if (const auto* cancel = std::get_if<Cancel>(&command)) return engine.cancel(cancel->id);
  auto& request = std::get<engine::Request>(command);
  const engine::RequestId id = request.id;
  try {
    engine.submit(std::move(request));
  } catch (const backends::DeviceError&) {
    throw;
  } catch (const Error& error) {
    parent.tell(Failed{id, error.failure(), error.what()});
  }
}

void run_pass(engine::Engine& engine, Parent& parent) {
  const Clock::time_point start = Clock::now();
  const std::span<const engine::Event> events = engine.step();
  const Clock::time_point end = Clock::now();
  for (const engine::Event& event : events) {
    if (!event.error.empty()) {
      parent.tell(Failed{event.id, Failure::usage, std::string(event.error)});
      continue;
    }
    if (event.finish) parent.tell(Peak{os::peak_resident_bytes()});
    parent.tell(Event{
        event.id, event.prompt_done, event.token, event.finish, start, end, event.prompt_reused, event.drafted,
        event.accepted, event.logprob, std::vector(event.top_logprobs.begin(), event.top_logprobs.end()),
        std::vector(event.pooled.begin(), event.pooled.end()), std::vector(event.laps.begin(), event.laps.end())});
  }
}

// Nothing is tidied first, since a driver that has failed may hang at the next call.
[[noreturn]] void leave_after(const backends::DeviceError& error, Cause cause, Parent& parent) {
  const std::string message =
      cause == Cause::card ? error.what() : fmt::format("the model's process crashed: {}", error.what());
  parent.tell(Loss{cause, error.device(), error.held(), message});
  std::_Exit(1);
}

// Keeps the engine within the parent's grants, if it gives any, and tells it what the engine holds.
class Tenancy {
 public:
  Tenancy(engine::Engine& engine, Parent& parent) : engine_(engine), parent_(parent) {}

  void accept(const engine::Grant& grant) {
    engine_.grant(grant);
    refilling_ = refilling_ || grant.host > granted_;
    granted_ = grant.host;
    engine_.read_holding(told_.emplace());
    parent_.tell(Held{*told_, true});
  }

  // Weights that have room again are read before the next pass, which would otherwise read them too.
  bool refilling() const { return refilling_; }

  void tend() {
    const Bytes before = engine_.ledger().used(memory::Tag::weights);
    engine_.tend();
    refilling_ = refilling_ && engine_.ledger().used(memory::Tag::weights) > before;
  }

  void tell_changes() {
    if (!told_) return;
    engine_.read_holding(now_);
    if (now_ == *told_) return;
    told_ = now_;
    parent_.tell(Held{now_});
  }

 private:
  engine::Engine& engine_;
  Parent& parent_;
  Bytes granted_ = engine::Grant().host;
  bool refilling_ = false;
  std::optional<engine::Holding> told_;
  engine::Holding now_;
};

void answer_requests(engine::Engine& engine, Parent& parent) {
  Tenancy tenancy(engine, parent);
  bool stalled = false;  // until a command brings room
  while (!parent.gone()) {
    try {
      const bool resting = !tenancy.refilling() && (stalled || engine.idle());
      if (auto command = parent.command(resting ? idle_pause : std::chrono::milliseconds(0))) {
        stalled = false;
        if (const auto* grant = std::get_if<engine::Grant>(&*command)) {
          tenancy.accept(*grant);
        } else {
          obey(std::move(*command), engine, parent);
        }
        continue;
      }
      if (resting || tenancy.refilling()) {
        tenancy.tend();
      } else {
        run_pass(engine, parent);
      }
      tenancy.tell_changes();
    } catch (const engine::GrantUsedUp&) {
      stalled = true;
    } catch (const backends::DeviceError& error) {
      leave_after(error, Cause::card, parent);
    }
  }
}

void serve(const Load& load, Parent& parent) {
  Model model = open_model(load.model);
  std::optional<Crew> crew;
  if (plan::is_spread(load.plan)) {
    crew.emplace(open_again(load.model), load.plan, [&](const Report& report) { parent.tell(report); });
    model.graph = graph::share_of(model.graph, load.plan.spread->own);
  }
  Model draft;
  engine::Speculation speculation;
  if (!load.draft.paths.empty()) {
    draft = open_model(load.draft);
    speculation.model = engine::DraftModel{&draft.graph, std::move(draft.files)};
  }
  os::trim_heap();
  const auto progress = [&](std::string_view step, std::uint64_t done, std::uint64_t total) {
    parent.tell(Loading{std::string(step), done, total});
  };
  engine::Engine engine(model.graph, std::move(model.files), load.plan, progress, memory::read_host_room,
                        std::move(speculation), crew ? &*crew : nullptr);
  if (crew) crew->await_loads();
  parent.tell(Peak{os::peak_resident_bytes()});
  parent.tell(Loaded{});
  answer_requests(engine, parent);
}

Loss refusal(std::string message) {
  return {.cause = Cause::refused, .held = os::peak_resident_bytes(), .message = std::move(message)};
}

int work_for(os::Channel channel) {
  Parent parent(std::move(channel));
  gpu::on_fatal_error([&](const backends::DeviceError& error, bool about_memory) {
    leave_after(error, about_memory ? Cause::card : Cause::crashed, parent);
  });
  try {
    while (!parent.gone()) {
      if (const auto command = parent.command(os::Channel::forever)) serve(std::get<Load>(*command), parent);
    }
    return 0;
  } catch (const backends::DeviceError& error) {
    leave_after(error, Cause::card, parent);
  } catch (const Error& error) {
    if (error.failure() == Failure::memory) {
      parent.tell(refusal(error.what()));
    } else {
      parent.tell(Failed{std::nullopt, error.failure(), error.what()});
    }
  } catch (const HostLost& lost) {
    parent.tell(lost.loss());
  } catch (const remote::JobLost& lost) {
    parent.tell(Loss{.cause = Cause::lost, .message = lost.what()});
  } catch (const std::bad_alloc&) {
    parent.tell(refusal("the system refused memory to the model's process"));
  } catch (const std::exception& error) {
    parent.tell(Failed{std::nullopt, Failure::failed, fmt::format("the model's process failed: {}", error.what())});
  }
  return 1;
}

}  // namespace

int worker_main() { return serve_parent("snug-worker", work_for); }

}  // namespace snug::scheduler
