// What a route's function works with.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/body.h"
#include "api/errors.h"
#include "api/fields.h"
#include "http/exchange.h"
#include "service/service.h"

namespace snug::api {

// A route's function just throws: the router sends the error with a status, or as a started stream's last frame.
class Call {
 public:
  Call(http::Exchange& exchange, service::Service& service, BodyBudget& budget, Protocol protocol,
       std::string path_rest);

  http::Exchange& exchange() { return *exchange_; }
  service::Service& service() { return *service_; }
  std::stop_token gone() const { return exchange_->gone(); }
  const std::string& path_rest() const { return path_rest_; }  // what the route's {…} matched

  void check_wanted() const;  // throws scheduler::Stopped once the client has gone

  std::optional<std::string> query(std::string_view name) const;  // with escapes decoded

  // The JSON body, whatever type it claims to have.
  Field body();

  // Names the body's unread fields in a warning, and lets go of the body. A reply's start does so too.
  void done_reading();

  // Warnings go in a header if there is still time, and in the `warnings` of the reply or its last frame.
  void warn(std::string sentence);
  void warn(std::span<const std::string> sentences);

  // For a reply that can be far larger than its request. It counts as the body does, so it throws 413 or 503.
  void reserve(Bytes size) { share_.grow(size); }

  void reply(json::Value document, int status = 200);
  void reply_empty(int status);

  // The first frame starts the stream: lines of JSON, or events, which a frame's `type` names where the protocol does.
  void send(const json::Object& frame);
  void send_last(json::Object frame);  // with the warnings, and OpenAI's [DONE]

  void send_fault(const Fault& fault);  // for the router

 private:
  void start_reply();
  void add_warnings(json::Object& document) const;
  std::string framed(const json::Object& frame) const;

  http::Exchange* exchange_;
  service::Service* service_;
  Protocol protocol_;
  std::string path_rest_;
  BodyBudget::Share share_;  // lasts, since what was read from the body does
  std::optional<Field> body_;
  std::vector<std::string> warnings_;
  bool streaming_ = false;
  std::int64_t next_sequence_number_ = 0;
};

struct Route {
  std::string_view method;  // GET answers HEAD too
  std::string_view path;    // may end in a {name}, which matches all the rest
  Protocol protocol;
  void (*answer)(Call&);
  bool needs_key = true;
  bool logs_success = true;  // not where the page asks every second
};

// Each is in the folder of its name.
std::vector<Route> ollama_model_routes();
std::vector<Route> ollama_store_routes();
std::vector<Route> ollama_transfer_routes();
std::vector<Route> openai_routes();
std::vector<Route> anthropic_routes();
std::vector<Route> llama_routes();
std::vector<Route> own_routes();

}  // namespace snug::api
