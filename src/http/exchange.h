// One request and its reply, as a handler sees them. A handler has a thread to itself, and may wait.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/error.h"

namespace snug::http {

// A failure that has a status of its own.
class StatusError : public Error {
 public:
  StatusError(int status, const std::string& message) : Error(Failure::usage, message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

// The client has gone, or has taken no byte for too long.
class Disconnected : public Error {
 public:
  Disconnected() : Error(Failure::failed, "the client has gone") {}
};

class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual std::string_view method() const = 0;
  virtual std::string_view path() const = 0;   // with escapes decoded
  virtual std::string_view query() const = 0;  // as it was sent, without the "?"
  virtual std::optional<std::string_view> header(std::string_view name) const = 0;
  virtual std::string_view peer() const = 0;  // the client's IP address

  // Hands over the body in pieces, at most once. Throws a StatusError past `limit`.
  virtual void read_body(Bytes limit, const std::function<void(std::string_view)>& take) = 0;

  // Stops as soon as the client goes, or the server stops.
  virtual std::stop_token gone() const = 0;

  // Before the reply starts. Control characters in a value become spaces.
  virtual void add_header(std::string_view name, std::string_view value) = 0;

  // Either one whole reply, or a stream with status 200 that ends when the handler returns. Both throw Disconnected.
  virtual void reply(int status, std::string_view content_type, std::string_view body) = 0;
  virtual void start_stream(std::string_view content_type) = 0;
  virtual void write(std::string_view piece) = 0;
  virtual int status() const = 0;  // 0 until the reply starts
};

using Handler = std::function<void(Exchange&)>;

}  // namespace snug::http
