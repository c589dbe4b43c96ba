// Takes each request past the guards to its route, and sends whatever that throws as an error.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "api/call.h"
#include "api/guards.h"

namespace snug::api {

std::vector<Route> all_routes();

// Thread-safe.
class Router {
 public:
  // Gets a line for each request, on that request's thread. A client's text is escaped in it.
  using Log = std::function<void(std::string_view)>;

  Router(service::Service& service, Guards guards, Bytes body_budget, Log log);

  void answer(http::Exchange& exchange);

 private:
  struct Match;
  Match find(std::string_view method, std::string_view path) const;
  void dispatch(const Match& match, Call& call) const;

  service::Service& service_;
  Guards guards_;
  BodyBudget budget_;
  Log log_;
  std::vector<Route> routes_ = all_routes();
};

}  // namespace snug::api
