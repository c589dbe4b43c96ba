// A running server, as the commands see it.
#pragma once

#include <functional>
#include <string>

#include "api/fields.h"
#include "cli/options.h"
#include "http/client.h"

namespace snug::cli {

// The server's answer was an error.
class RemoteError : public Error {
 public:
  RemoteError(int status, const std::string& message)
      : Error(status == 507 ? Failure::memory : Failure::failed, message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

class Remote {
 public:
  explicit Remote(const Options& options);

  const std::string& url() const { return url_; }

  bool is_on_this_machine() const { return on_this_machine_; }

  // Whether something answers there, and is snug. It gets no key.
  bool is_snug() const;

  // Without a body, a GET.
  json::Value call(std::string_view path, const json::Object& body = {}) const;

  // `waiting` is called at least once a second. Both may throw to end the request.
  void stream(std::string_view path, const json::Object& body, const std::function<void(const api::Field&)>& take,
              const std::function<void()>& waiting = {}) const;

 private:
  std::string send(std::string_view path, const json::Object& body, http::Query query) const;

  std::string url_;
  std::string key_;
  bool on_this_machine_ = false;
};

}  // namespace snug::cli
