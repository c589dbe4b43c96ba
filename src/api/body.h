// A request's JSON, read within limits on one body and on all that are held at once.
#pragma once

#include <atomic>

#include "base/bytes.h"
#include "http/exchange.h"
#include "json/value.h"
#include "scheduler/scheduler.h"

namespace snug::api {

inline constexpr Bytes max_body = 64 * MiB;

// Thread-safe. What is in use comes off the models' budget.
class BodyBudget {
 public:
  BodyBudget(Bytes limit, scheduler::Scheduler& scheduler) : limit_(limit), scheduler_(scheduler) {}

  // One request's part, which it gives back when it goes.
  class Share {
   public:
    Share(BodyBudget& budget, std::stop_token stop) : budget_(budget), stop_(std::move(stop)) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    // Waits for models to make room. Throws status 413 if the budget could never hold it, and 503 if it cannot now.
    void grow(Bytes more);

   private:
    BodyBudget& budget_;
    std::stop_token stop_;
    Bytes size_ = 0;
  };

 private:
  Bytes limit_;
  scheduler::Scheduler& scheduler_;
  std::atomic<Bytes> used_ = 0;
};

// The share grows as bytes arrive, so a client cannot hold memory that it only announces.
json::Value read_json(http::Exchange& exchange, BodyBudget::Share& share);

}  // namespace snug::api
