// The worker's own process.
#include <cstdio>
#include <new>

#include "gguf/reader.h"
#include "models/models.h"
#include "os/memory.h"
#include "os/process.h"
#include "scheduler/messages.h"
#include "scheduler/worker.h"

namespace snug::scheduler {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds idle_pause{250};

class Parent {
 public:
  explicit Parent(os::Channel channel) : channel_(std::move(channel)) {}

  bool gone() const { return channel_.ended(); }

  // Waits while the parent is behind with reading, so that unread answers do not pile up.
  void tell(const Report& report) {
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
};

struct Model {
  graph::Graph graph;
  std::vector<os::InputFile> files;
};

// The header, whose vocabulary is large, ends here.
Model open_model(const std::vector<std::string>& paths) {
  gguf::ModelFile file = gguf::open(std::vector<std::filesystem::path>(paths.begin(), paths.end()));
  return {models::build_graph(file.header), std::move(file.parts)};
}

void obey(Command command, engine::Engine& engine, Parent& parent) {
  if (const auto* cancel = std::get_if<Cancel>(&command)) return engine.cancel(cancel->id);
  auto& request = std::get<engine::Request>(command);
  const engine::RequestId id = request.id;
  try {
    engine.submit(std::move(request));
  } catch (const Error& error) {
    parent.tell(Failed{id, error.failure(), error.what()});
  }
}

void run_pass(engine::Engine& engine, Parent& parent) {
  const Clock::time_point start = Clock::now();
  const std::span<const engine::Event> events = engine.step();
  const Clock::time_point end = Clock::now();
  for (const engine::Event& event : events) {
    if (event.finish) parent.tell(Peak{os::peak_resident_bytes()});
    parent.tell(Event{event.id, event.prompt_done, event.token, event.finish, start, end, event.prompt_reused});
  }
}

void serve(const Load& load, Parent& parent) {
  Model model = open_model(load.paths);
  os::trim_heap();
  engine::Engine engine(model.graph, std::move(model.files), load.plan,
                        [&](std::string_view step, std::uint64_t done, std::uint64_t total) {
                          parent.tell(Loading{std::string(step), done, total});
                        });
  parent.tell(Peak{os::peak_resident_bytes()});
  parent.tell(Loaded{});

  while (!parent.gone()) {
    if (auto command = parent.command(engine.idle() ? idle_pause : std::chrono::milliseconds(0))) {
      obey(std::move(*command), engine, parent);
    } else if (engine.idle()) {
      engine.tend();
    } else {
      run_pass(engine, parent);
    }
  }
}

int work_for(Parent parent) {
  try {
    while (!parent.gone()) {
      if (const auto command = parent.command(os::Channel::forever)) serve(std::get<Load>(*command), parent);
    }
    return 0;
  } catch (const Error& error) {
    parent.tell(Failed{std::nullopt, error.failure(), error.what()});
  } catch (const std::bad_alloc&) {
    parent.tell(Failed{std::nullopt, Failure::memory, "the system refused memory to the model's process"});
  } catch (const std::exception& error) {
    parent.tell(Failed{std::nullopt, Failure::failed, fmt::format("the model's process failed: {}", error.what())});
  }
  return 1;
}

}  // namespace

int worker_main() {
  try {
    return work_for(Parent(os::join_parent("snug-worker")));
  } catch (const Error& error) {
    fmt::print(stderr, "snug: {}\n", error.what());
    return error.failure() == Failure::usage ? 2 : 1;
  }
}

}  // namespace snug::scheduler
