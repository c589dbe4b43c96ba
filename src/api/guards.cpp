#include "api/guards.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "http/address.h"
#include "http/server.h"

namespace snug::api {
namespace {

// Empty if there is none.
std::string host_of(std::string_view address) {
  try {
    std::string host = http::parse_address(address).host;
    return lower_case(address).find(host) == std::string::npos ? "" : host;  // and not a default
  } catch (const Error&) {
    return "";
  }
}

bool matches(std::string_view pattern, std::string_view text) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == text;
  if (!text.starts_with(pattern.substr(0, star))) return false;
  text.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  for (std::size_t next = pattern.find('*'); next != std::string_view::npos; next = pattern.find('*')) {
    const std::size_t found = text.find(pattern.substr(0, next));
    if (found == std::string_view::npos) return false;
    text.remove_prefix(found + next);
    pattern.remove_prefix(next + 1);
  }
  return text.ends_with(pattern);
}

bool is_local_origin(std::string_view origin) {
  const std::size_t end = origin.find("://");
  if (end == std::string_view::npos) return false;
  constexpr auto apps = std::to_array<std::string_view>({"app", "file", "tauri", "vscode-webview", "vscode-file"});
  constexpr auto hosts = std::to_array<std::string_view>({"localhost", "127.0.0.1", "0.0.0.0", "::1"});
  return std::ranges::count(apps, origin.substr(0, end)) > 0 || std::ranges::count(hosts, host_of(origin)) > 0;
}

bool is_key(std::string_view offered, std::string_view key) {
  return offered.size() == key.size() && CRYPTO_memcmp(offered.data(), key.data(), key.size()) == 0;
}

}  // namespace

void Guards::check_host(const http::Exchange& exchange) const {
  const std::optional<std::string_view> host = exchange.header("Host");
  if (!checks_host || !host) return;
  if (const std::string name = host_of(*host); !name.empty() && http::is_local_host(name)) return;
  throw http::StatusError(403, "the Host header must name this machine, since the server listens on loopback");
}

void Guards::check_origin(http::Exchange& exchange) const {
  exchange.add_header("Vary", "Origin");
  const std::optional<std::string_view> given = exchange.header("Origin");
  if (!given || given->empty()) return;
  const std::string origin = lower_case(*given);
  const std::string host = lower_case(exchange.header("Host").value_or(""));
  const bool is_own_page = origin == "http://" + host || origin == "https://" + host;
  const auto allows = [&](const std::string& pattern) { return matches(lower_case(pattern), origin); };
  if (!is_own_page && !is_local_origin(origin) && std::ranges::none_of(origins, allows)) {
    throw http::StatusError(403, "this Origin is not allowed: OLLAMA_ORIGINS or --origins can add it");
  }
  exchange.add_header("Access-Control-Allow-Origin", *given);
  exchange.add_header("Access-Control-Expose-Headers", "X-Snug-Warning, Retry-After");
}

void Guards::check_key(http::Exchange& exchange) const {
  if (keys.empty()) return;
  std::string_view bearer = exchange.header("Authorization").value_or("");
  if (lower_case(bearer.substr(0, 7)) == "bearer ") bearer = trimmed(bearer.substr(7));
  const std::string_view plain = exchange.header("X-Api-Key").value_or("");
  if (std::ranges::any_of(keys, [&](const std::string& key) { return is_key(bearer, key) || is_key(plain, key); })) {
    return;
  }
  exchange.add_header("WWW-Authenticate", "Bearer");
  throw http::StatusError(401, bearer.empty() && plain.empty()
                                   ? "an API key is needed: send it as \"Authorization: Bearer KEY\" or as X-Api-Key"
                                   : "the API key is wrong");
}

void answer_preflight(http::Exchange& exchange) {
  exchange.add_header("Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE, OPTIONS");
  // Each SDK has headers of its own, and the origin is already trusted.
  exchange.add_header("Access-Control-Allow-Headers",
                      exchange.header("Access-Control-Request-Headers").value_or("Authorization, Content-Type"));
  exchange.add_header("Access-Control-Max-Age", "43200");
  exchange.reply(204, "", "");
}

}  // namespace snug::api
