// A request's JSON, read within limits on one body and on all that are held at once.
#pragma once

#include <atomic>

#include "base/bytes.h"
#include "http/exchange.h"
#include "json/value.h"

namespace snug::api {

inline constexpr Bytes max_body = 64 * MiB;

// Thread-safe.
class BodyBudget {
 public:
  explicit BodyBudget(Bytes limit) : limit_(limit) {}

  // One request's part, which it gives back when it goes.
  class Share {
   public:
    explicit Share(BodyBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { budget_.used_ -= size_; }

    // Throws status 413 if the budget could never hold it, and 503 if it cannot now.
    void grow(Bytes more);

   private:
    BodyBudget& budget_;
    Bytes size_ = 0;
  };

 private:
  Bytes limit_;
  std::atomic<Bytes> used_ = 0;
};

// The share grows as bytes arrive, so a client cannot hold memory that it only announces.
json::Value read_json(http::Exchange& exchange, BodyBudget::Share& share);

}  // namespace snug::api
