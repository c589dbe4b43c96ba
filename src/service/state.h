// What the service's own files share.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <stop_token>

#include "service/model_cache.h"
#include "service/service.h"

namespace snug::service {

struct State {
  explicit State(Settings chosen);

  std::shared_ptr<const OpenModel> open(const Target& target);
  void log(std::string_view sentence) const;

  const Settings settings;
  const store::Store store;
  const std::optional<store::Entry> served_entry;
  ModelCache models;
  scheduler::Scheduler scheduler;
  std::mutex totals_mutex;
  Totals totals;
};

// One request's dealings with its model. Its end adds `usage` to the totals, however the request went.
class Errand {
 public:
  Errand(State& state, const Target& target);  // opens the model, and loads nothing
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  ~Errand();

  const OpenModel& model() const { return *model_; }

  // The tokens that a sequence may have. Before `acquire` it is an upper bound, which refuses a prompt without a load.
  int context() const { return usage_.context; }

  scheduler::Turn& acquire(const std::stop_token& stop);

  // Fills in the model, the context and the time of the load by itself.
  Usage& usage() { return usage_; }

  // Adds to `dropped_tokens`, and tells both the caller and the log. `what` is "the oldest turns", say.
  void report_dropped(int tokens, std::string_view what);

  // Ends the turn, and gives the usage with its total time.
  Usage finish();

 private:
  State& state_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::shared_ptr<const OpenModel> model_;
  scheduler::Needs needs_;
  Usage usage_;
  std::unique_ptr<scheduler::Turn> turn_;
  bool acquired_ = false;
};

}  // namespace snug::service
