// One request to a server of our own, whose reply may be a long stream. No proxy, no redirect and no second attempt.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace snug::http {

class Unreachable : public Error {
 public:
  explicit Unreachable(const std::string& message) : Error(Failure::failed, message) {}
};

struct Query {
  std::string url;
  std::string key;
  std::string body;                         // JSON; without one the request is a GET
  std::chrono::milliseconds time_limit{0};  // 0 is none

  // Both may throw to end the request.
  std::function<void(std::string_view)> take_line;  // gets each line of the body, if the status is 200
  std::function<void()> waiting;                    // is called at least once a second
};

struct Reply {
  int status = 0;
  std::string server;  // that header
  std::string body;    // what `take_line` did not get
};

// Throws Unreachable if there is no reply, or it breaks off.
Reply send(const Query& query);

}  // namespace snug::http
