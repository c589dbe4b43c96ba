#include "api/call.h"

#include <fmt/format.h>

#include <algorithm>

#include "http/address.h"

namespace snug::api {
namespace {

constexpr std::size_t max_warnings = 32;
constexpr std::size_t max_warning = 1000;
constexpr std::size_t max_warning_header = 2000;  // proxies allow a reply's head 4 KiB

constexpr std::string_view json_type = "application/json; charset=utf-8";

std::string shortened(std::string text, std::size_t size) {
  return text.size() > size ? text.substr(0, size - 3) + "..." : std::move(text);
}

// JSON allows these in a string, but Python's clients end a line at them.
std::string on_one_line(std::string_view json) {
  constexpr std::pair<std::string_view, std::string_view> escapes[] = {
      {"\xc2\x85", "\\u0085"}, {"\xe2\x80\xa8", "\\u2028"}, {"\xe2\x80\xa9", "\\u2029"}};
  std::string line;
  while (!json.empty()) {
    const auto* escape = std::ranges::find_if(escapes, [&](const auto& each) { return json.starts_with(each.first); });
    const bool found = escape != std::end(escapes);
    line += found ? escape->second : json.substr(0, 1);
    json.remove_prefix(found ? escape->first.size() : 1);
  }
  return line;
}

}  // namespace

Call::Call(http::Exchange& exchange, service::Service& service, BodyBudget& budget, Protocol protocol,
           std::string path_rest)
    : exchange_(&exchange),
      service_(&service),
      protocol_(protocol),
      path_rest_(std::move(path_rest)),
      share_(budget, exchange.gone()) {}

void Call::check_wanted() const {
  if (gone().stop_requested()) throw scheduler::Stopped();
}

std::optional<std::string> Call::query(std::string_view name) const {
  for (std::string_view rest = exchange_->query(); !rest.empty();) {
    const std::string_view pair = rest.substr(0, rest.find('&'));
    rest.remove_prefix(std::min(rest.size(), pair.size() + 1));
    if (pair.substr(0, pair.find('=')) != name) continue;
    std::string value(pair.substr(std::min(pair.size(), name.size() + 1)));
    std::ranges::replace(value, '+', ' ');
    if (std::optional<std::string> plain = http::unescaped(value)) return plain;
    fail(Failure::usage, "the query's {} has a malformed escape", name);
  }
  return std::nullopt;
}

Field Call::body() {
  if (!body_) body_.emplace(read_json(*exchange_, share_));
  return *body_;
}

void Call::done_reading() {
  if (!body_) return;
  const std::vector<std::string> unread = body_->unread();
  body_.reset();
  if (!unread.empty()) warn(fmt::format("snug ignores these fields: {}", fmt::join(unread, ", ")));
}

void Call::warn(std::string sentence) {
  sentence = shortened(std::move(sentence), max_warning);
  if (warnings_.size() < max_warnings && std::ranges::count(warnings_, sentence) == 0) {
    warnings_.push_back(std::move(sentence));
  }
}

void Call::warn(std::span<const std::string> sentences) {
  for (const std::string& sentence : sentences) warn(sentence);
}

void Call::start_reply() {
  done_reading();
  if (warnings_.empty()) return;
  std::string text = shortened(fmt::format("{}", fmt::join(warnings_, "; ")), max_warning_header);
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte > 0x7f; }, '?');
  exchange_->add_header("X-Snug-Warning", text);
}

void Call::add_warnings(json::Object& document) const {
  if (!warnings_.empty()) document.set("warnings", json::array_of(warnings_));
}

void Call::reply(json::Value document, int status) {
  start_reply();
  if (auto* object = std::get_if<json::Object>(&document.variant())) add_warnings(*object);
  exchange_->reply(status, json_type, json::dump(document));
}

void Call::reply_empty(int status) {
  start_reply();
  exchange_->reply(status, "", "");
}

std::string Call::framed(const json::Object& frame) const {
  const std::string text = on_one_line(json::dump(frame));
  if (protocol_ == Protocol::ollama) return text + "\n";
  const json::Value* type = frame.find("type");
  const bool is_named = protocol_ == Protocol::anthropic || protocol_ == Protocol::responses;
  if (!is_named || type == nullptr) return fmt::format("data: {}\n\n", text);
  return fmt::format("event: {}\ndata: {}\n\n", *type->string(), text);
}

void Call::send(const json::Object& frame) {
  if (!streaming_) {
    start_reply();
    exchange_->add_header("Cache-Control", "no-cache");
    exchange_->add_header("X-Accel-Buffering", "no");  // or nginx would hold the frames back
    exchange_->start_stream(protocol_ == Protocol::ollama ? "application/x-ndjson" : "text/event-stream");
    streaming_ = true;
  }
  if (const json::Value* number = frame.find("sequence_number")) next_sequence_number_ = *number->integer() + 1;
  exchange_->write(framed(frame));
}

void Call::send_last(json::Object frame) {
  done_reading();
  add_warnings(frame);
  send(frame);
  if (protocol_ == Protocol::openai) exchange_->write("data: [DONE]\n\n");
}

void Call::send_fault(const Fault& fault) {
  json::Object document = fault.document;
  if (exchange_->status() == 0) {
    if (fault.retry_after) exchange_->add_header("Retry-After", std::to_string(*fault.retry_after));
    return exchange_->reply(fault.status, json_type, json::dump(document));
  }
  // A reply that a route has started by itself has no place for an error, so the connection must break.
  if (!streaming_) throw http::Disconnected();
  if (protocol_ == Protocol::responses) {
    document.set("type", "error").set("code", *fault.document.find("error")->find("code"));
    document.set("message", fault.message).set("param", nullptr).set("sequence_number", next_sequence_number_);
  }
  exchange_->write(framed(document));
}

}  // namespace snug::api
