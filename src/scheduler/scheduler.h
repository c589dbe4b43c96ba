// Several models under one budget: who is loaded, how large, and whose request goes next.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "scheduler/this_machine.h"
#include "scheduler/worker.h"

namespace snug::scheduler {

using Seconds = std::chrono::duration<double>;

// Weights that can be loaded. Names that share their files share one load.
struct Loadable {
  std::string name;
  ModelFiles files;
  std::shared_ptr<const graph::Graph> graph;
  std::shared_ptr<const void> companion;  // the caller's, kept for as long as the model is loaded
};

struct Needs {
  std::optional<int> context;         // guaranteed or refused
  std::optional<int> gpu_layers;      // at most, if this request is the one that loads the model
  std::optional<Seconds> keep_alive;  // negative is for ever; without it the loaded model's value stays
};

struct Settings {
  // Its `memory` is for all models together. Its `context` is guaranteed, and is that of a request that names none.
  plan::Wishes wishes;
  bool within_trained = false;  // that context is lowered for a model that was trained on less, as Ollama's is
  std::optional<int> parallel;  // in place of the wishes'; without it up to 8, as far as that costs little
  Loadable draft;               // for those models whose tokens it shares; may have no files
  int max_queue = 512;
  std::optional<int> max_loaded;
  Seconds keep_alive{300};
  Seconds load_timeout{300};                  // without progress
  std::function<void(std::string_view)> log;  // gets a sentence for each decision, on any thread

  std::optional<int> context_for(const graph::Graph& model) const;

  // A request's or a model's num_gpu can only lower the server's limit. A negative one sets none.
  std::optional<int> gpu_layers_for(std::optional<int> asked) const;
};

class QueueFull : public Error {
 public:
  QueueFull(const std::string& message, Seconds retry_after)
      : Error(Failure::failed, message), retry_after_(retry_after) {}
  Seconds retry_after() const { return retry_after_; }

 private:
  Seconds retry_after_;
};

// The caller's stop token has stopped, or the scheduler has.
class Stopped : public Error {
 public:
  Stopped() : Error(Failure::failed, "the request was stopped") {}
};

struct Snapshot {
  struct Model {
    std::string name;
    ModelFiles files;
    plan::Plan plan;
    int context = 0;  // of a request that names none; the plan's may be longer
    bool loading = false;
    std::vector<Bytes> held;  // now, on each of the plan's devices
    Bytes granted = 0;        // of the host's budget
    int running = 0;          // sequences
    int waiting = 0;
    std::optional<std::chrono::system_clock::time_point> expires;
    Bytes on_disk = 0;  // of the weights that it would hold if it had the room
  };
  struct Device {
    std::string name;
    plan::DeviceKind kind = plan::DeviceKind::cpu;
    Bytes budget = 0;
    std::string limited_by;
    std::string id;  // a card's
  };
  struct Waiting {
    std::string model;
    Seconds waited{};
    std::string reason;
  };
  struct Decision {
    std::chrono::system_clock::time_point time;
    std::string sentence;  // what was done, and why
  };

  std::vector<Device> devices;
  std::vector<Model> models;
  std::vector<Waiting> queue;
  std::vector<Decision> decisions;  // the latest ones, oldest first
  Sharing sharing;                  // for a plan like those that the scheduler makes
};

// A request's turn on a loaded model. Its end cancels what it has submitted. For one thread.
class Turn {
 public:
  virtual ~Turn() = default;

  // The request's, up to the trained length; else the settings'; else the longest that the model holds.
  virtual int context() const = 0;
  virtual Seconds load_time() const = 0;  // of the wait, what loading took

  // Any number of them: they run as the model has room. Ids need be unique only within the turn.
  virtual void submit(engine::Request request) = 0;
  virtual void cancel(engine::RequestId id) = 0;

  // Waits for an event of a submitted request. Events wait here, so a slow reader holds up nobody.
  // Throws Stopped, or whatever has ended a request.
  virtual Event next() = 0;
};

// Thread-safe. It must outlive its turns.
class Scheduler {
 public:
  explicit Scheduler(Settings settings);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  // Waits until the model is loaded and it is this request's turn. Throws QueueFull, Stopped, or Failure::memory with
  // the refusal. `stop` also cancels the turn's work, at once.
  std::unique_ptr<Turn> acquire(const Loadable& model, const Needs& needs, std::stop_token stop);

  // As soon as its turns are over.
  void unload(const ModelFiles& files);

  // Takes memory that requests are about to fill off the models' budget, and waits until those have left it.
  // Returns false, and takes none, if they do not in good time.
  bool set_aside(Bytes size, std::stop_token stop);
  void give_back(Bytes size);

  Snapshot snapshot() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::scheduler
