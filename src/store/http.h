// HTTP with redirects, proxies and bounded retries.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "store/files.h"

namespace snug::store::http {

struct Request {
  std::string method = "GET";  // only GET and HEAD follow redirects
  std::string url;
  std::vector<std::string> headers;  // "Name: value"
  std::string_view body;
  bool anonymous = false;  // goes without the token
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string body;                            // of a refusal, only its start

  std::string header(const std::string& name) const;  // empty if absent
};

// The server answered with an error, and asking again did not or would not help.
class Refusal : public Error {
 public:
  Refusal(const std::string& message, Response response);
  const Response& response() const { return *response_; }

 private:
  std::shared_ptr<const Response> response_;
};

struct Options {
  std::string token;              // sent to each address asked for, but not to another host that it redirects to
  std::chrono::seconds patience;  // with a server that sends nothing
  std::function<void()> waiting;  // called about once a second while nothing arrives; it may throw to cancel
};

// Not thread-safe.
class Client {
 public:
  explicit Client(Options options);
  ~Client();

  void set_token(const std::string& token);  // in place of the options'; empty for none

  Response send(const Request& request, Bytes max_size);
  Response get(const std::string& url, Bytes max_size) { return send({.url = url}, max_size); }

  // Hands over exactly these bytes of a file of `file_size` bytes, each once and in order, however often the connection
  // breaks and whether or not the server knows ranges. Returns whether it does. `receive` may throw.
  // Where a redirect has led to another host, further parts of the file are asked for there, for as long as that works.
  bool stream(const std::string& url, Bytes file_size, Bytes offset, Bytes size, const Receiver& receive);

 private:
  class Connection;

  // Where the latest file came from. The Hub counts each redirect against its rate limit.
  struct Shortcut {
    std::string from;
    std::string to;
    bool has_served = false;
  };

  std::unique_ptr<Connection> connection_;
  Shortcut shortcut_;
  bool takes_shortcuts_ = true;
};

// Whether it starts with http:// or https://, in any letter case.
bool has_scheme(std::string_view text);

// The address in an environment variable, without a last slash. Empty if it is not set; throws if it has no scheme.
std::string address_setting(const char* variable);

// Whether it has only such characters as a token may, so that it cannot break out of its header.
bool is_fit_for_token(std::string_view text);

// Percent-encodes. A path keeps its slashes.
std::string escape(const std::string& text);
std::string escape_path(std::string_view path);

// SCHEME://HOST[:PORT] in lower case, without the scheme's own port. Empty if `url` is no address.
std::string origin_of(std::string_view url);

}  // namespace snug::store::http
