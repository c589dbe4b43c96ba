#include "cli/remote.h"

#include "service/request.h"

namespace snug::cli {
namespace {

// A script that runs without a server must not wait long to learn that.
constexpr std::chrono::seconds patience_of_probe{2};

json::Value parse_reply(std::string_view text, const std::string& url) {
  try {
    return json::parse(text);
  } catch (const Error&) {
    fail("what answers at {} is not snug: its reply is not JSON", url);
  }
}

void throw_if_error(const json::Value& document, int status) {
  const api::Field fields(document.find("n_ctx") != nullptr ? document : json::Object());
  if (fields["n_ctx"]) {
    throw service::TooLong(fields["n_prompt_tokens"].integer64().value_or(0), *fields["n_ctx"].integer(),
                           json::dump(document).find("at least") != std::string::npos);
  }
  const json::Value* error = document.find("error");
  if (error != nullptr) throw RemoteError(status, error->string() != nullptr ? *error->string() : json::dump(*error));
}

}  // namespace

Remote::Remote(const Options& options) : key_(options.api_keys.empty() ? "" : options.api_keys.front()) {
  http::Address address = options.address;
  // The variable that tells a server to listen everywhere is its clients' too.
  if (address.host == "0.0.0.0") address.host = "127.0.0.1";
  if (address.host == "::") address.host = "::1";
  url_ = address.url();
  on_this_machine_ = address.host == "127.0.0.1" || address.host == "::1" || address.host == "localhost";
}

bool Remote::is_snug() const {
  try {
    return http::send({.url = url_ + "/", .time_limit = patience_of_probe}).server == "snug";
  } catch (const Error&) {
    return false;
  }
}

std::string Remote::send(std::string_view path, const json::Object& body, http::Query query) const {
  query.url = url_ + std::string(path);
  query.key = key_;
  if (!body.empty()) query.body = json::dump(body);
  http::Reply reply;
  try {
    reply = http::send(query);
  } catch (const http::Unreachable& error) {
    fail("no answer from a server at {}: {}. `snug serve` starts one", url_, error.what());
  }
  if (reply.status == 200) return std::move(reply.body);
  if (reply.status == 401) throw RemoteError(401, fmt::format("the server at {} needs the right --api-key", url_));
  if (reply.body.starts_with('{')) throw_if_error(parse_reply(reply.body, url_), reply.status);
  throw RemoteError(reply.status, fmt::format("the server at {} answered with status {}", url_, reply.status));
}

json::Value Remote::call(std::string_view path, const json::Object& body) const {
  return parse_reply(send(path, body, {}), url_);
}

void Remote::stream(std::string_view path, const json::Object& body, const std::function<void(const api::Field&)>& take,
                    const std::function<void()>& waiting) const {
  const auto take_line = [&](std::string_view line) {
    if (line.empty()) return;
    json::Value frame = parse_reply(line, url_);
    throw_if_error(frame, 500);
    take(api::Field(std::move(frame)));
  };
  take_line(send(path, body, {.take_line = take_line, .waiting = waiting}));
}

}  // namespace snug::cli
