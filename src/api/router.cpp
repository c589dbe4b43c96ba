#include "api/router.h"

#include <fmt/format.h>

#include <chrono>

namespace snug::api {
namespace {

// What the pattern's {name} stands for, if the path matches.
std::optional<std::string_view> match_path(std::string_view pattern, std::string_view path) {
  const std::size_t brace = pattern.find('{');
  if (brace == std::string_view::npos) return pattern == path ? std::optional<std::string_view>("") : std::nullopt;
  if (path.size() <= brace || !path.starts_with(pattern.substr(0, brace))) return std::nullopt;
  return path.substr(brace);
}

Protocol likely_protocol(std::string_view path) {
  if (path.starts_with("/v1/messages")) return Protocol::anthropic;
  return path.starts_with("/v1") ? Protocol::openai : Protocol::ollama;
}

}  // namespace

std::vector<Route> all_routes() {
  std::vector<Route> routes;
  for (const auto list : {ollama_model_routes, ollama_store_routes, ollama_transfer_routes, openai_routes,
                          anthropic_routes, llama_routes, own_routes}) {
    for (const Route& route : list()) routes.push_back(route);
  }
  return routes;
}

struct Router::Match {
  const Route* route = nullptr;
  std::string_view rest;
  Protocol protocol = Protocol::ollama;
  std::vector<std::string_view> methods;  // the path's
};

Router::Router(service::Service& service, Guards guards, Bytes body_budget, Log log)
    : service_(service),
      guards_(std::move(guards)),
      budget_(body_budget, service.model_scheduler()),
      log_(std::move(log)) {}

Router::Match Router::find(std::string_view method, std::string_view path) const {
  // A base URL that was typed with a slash at its end gives "//api/chat".
  while (path.starts_with("//")) path.remove_prefix(1);
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  Match match{.protocol = likely_protocol(path)};
  for (const Route& route : routes_) {
    const std::optional<std::string_view> rest = match_path(route.path, path);
    if (!rest) continue;
    if (route.method == method) return {&route, *rest, route.protocol, {}};
    if (route.method == "GET" && method == "HEAD") match.route = &route;
    match.rest = *rest;
    match.protocol = route.protocol;
    match.methods.push_back(route.method);
  }
  return match;
}

void Router::dispatch(const Match& match, Call& call) const {
  http::Exchange& exchange = call.exchange();
  exchange.add_header("Server", "snug");
  exchange.add_header("X-Content-Type-Options", "nosniff");
  guards_.check_host(exchange);
  guards_.check_origin(exchange);
  if (exchange.method() == "OPTIONS") return answer_preflight(exchange);
  if (match.route == nullptr && match.methods.empty()) {
    throw http::StatusError(404, fmt::format("there is no route {:.200}", exchange.path()));
  }
  if (match.route == nullptr) {
    exchange.add_header("Allow", fmt::format("{}", fmt::join(match.methods, ", ")));
    throw http::StatusError(405, fmt::format("this route takes {}", fmt::join(match.methods, " or ")));
  }
  if (match.route->needs_key) guards_.check_key(exchange);
  match.route->answer(call);
}

void Router::answer(http::Exchange& exchange) {
  const auto start = std::chrono::steady_clock::now();
  const auto log = [&](int status, std::string_view trouble) {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    log_(fmt::format("{} {:.3f}s {} {} {:?}{}", status, time.count(), exchange.peer(), exchange.method().substr(0, 20),
                     exchange.path().substr(0, 200),
                     trouble.empty() ? "" : fmt::format(" {:?}", trouble.substr(0, 1000))));
  };
  const Match match = find(exchange.method(), exchange.path());
  Call call(exchange, service_, budget_, match.protocol, std::string(match.rest));
  try {
    dispatch(match, call);
    if (match.route == nullptr || match.route->logs_success) log(exchange.status(), "");
  } catch (const std::exception&) {
    const Fault fault = current_fault(match.protocol);
    log(exchange.status() != 0 ? exchange.status() : fault.status, fault.message);
    call.send_fault(fault);
  }
}

}  // namespace snug::api
