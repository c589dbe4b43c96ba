// An HTTP/1.1 server. One thread moves all bytes without waiting, and each running handler has a thread of its own.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string_view>

#include "http/address.h"
#include "http/exchange.h"

namespace snug::http {

struct Limits {
  // At this many, a new connection takes the place of the one that has longest been without a request.
  std::size_t connections = 1024;
  // For a request's head, for each 16 KiB of its body, and for the client to take any more of the reply.
  std::chrono::seconds patience{60};
  std::chrono::seconds idle{600};  // between requests
};

class Server {
 public:
  // Listens at once, or throws.
  explicit Server(const Address& address, Limits limits = {});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  Address address() const;  // in numbers, with the real port
  bool is_loopback() const;

  // Serves until SIGINT or SIGTERM, then stops the handlers and waits for them. A second signal ends the process.
  // `started` is called once those signals are caught.
  void run(const Handler& handler, const std::function<void()>& started);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Whether a lower-case name or IP address can only mean this machine or its private network.
bool is_local_host(const std::string& host);

}  // namespace snug::http
