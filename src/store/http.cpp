#include "store/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <exception>
#include <optional>
#include <thread>
#include <utility>

#include "base/strings.h"
#include "store/text.h"

namespace snug::store::http {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int max_failures = 7;  // in a row, with pauses that double from `first_pause`
constexpr milliseconds first_pause(250);
constexpr Bytes headway = 64 * KiB;  // an attempt that brings this much starts the count again
constexpr std::uint64_t max_pause_seconds = 60;
constexpr long max_redirects = 10;
constexpr std::size_t max_headers = 256;
constexpr long partial_content = 206;

std::optional<std::uint64_t> number_after(std::string_view text, std::string_view mark) {
  const std::size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  std::uint64_t number = 0;
  if (std::from_chars(text.data() + at + mark.size(), text.data() + text.size(), number).ec != std::errc()) return {};
  return number;
}

// HOST[:PORT], without a password.
std::string host_of(std::string_view url) {
  url.remove_prefix(std::min(url.size(), url.find("//") + 2));
  url = url.substr(0, url.find('/'));
  return printable(url.substr(url.rfind('@') + 1));
}

std::optional<std::uint64_t> seconds_to_wait(const Response& response) {
  if (const auto asked = number_after(response.header("retry-after"), "")) return asked;
  return response.status == 429 ? number_after(response.header("ratelimit"), "t=") : std::nullopt;
}

bool is_success(long status) { return status >= 200 && status < 300; }
bool may_pass(long status) { return status == 408 || status == 429 || status >= 500; }

bool is_broken_connection(CURLcode code) {
  return code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR ||
         code == CURLE_GOT_NOTHING || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM ||
         code == CURLE_ABORTED_BY_CALLBACK || code == CURLE_SSL_CONNECT_ERROR;
}

bool is_unreachable(CURLcode code) {
  return code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_COULDNT_CONNECT ||
         code == CURLE_OPERATION_TIMEDOUT;
}

// Where in the file the body starts.
Bytes body_offset(const Response& response, Bytes file_size, const std::string& url) {
  const bool partial = response.status == partial_content;
  const std::string range = response.header("content-range");
  const auto size = partial ? number_after(range, "/") : number_after(response.header("content-length"), "");
  if (size && *size != file_size) fail("{} sent a file of {} bytes instead of {}", host_of(url), *size, file_size);
  return partial ? number_after(range, " ").value_or(file_size) : 0;
}

}  // namespace

class Client::Connection {
 public:
  // Given each piece of a successful response's body. It returns false to hang up.
  using Reader = std::function<bool(const Response&, std::string_view)>;

  explicit Connection(Options options) : options_(std::move(options)) {
    if (!curl_) fail("cannot start libcurl");
    set(CURLOPT_USERAGENT, "snug");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_MAXREDIRS, max_redirects);
    set(CURLOPT_CONNECTTIMEOUT, 30L);
    set(CURLOPT_BUFFERSIZE, static_cast<long>(256 * KiB));
    // Windows' TLS would otherwise fail wherever a list of revoked certificates is out of reach.
    set(CURLOPT_SSL_OPTIONS, static_cast<long>(CURLSSLOPT_REVOKE_BEST_EFFORT));
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_HEADERFUNCTION, &Connection::on_header);
    set(CURLOPT_WRITEFUNCTION, &Connection::on_body);
    set(CURLOPT_XFERINFOFUNCTION, &Connection::on_tick);
    set(CURLOPT_NOPROGRESS, 0L);
    for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) set(data, this);
    // The curl program reads these variables, but the library does not. The later one wins, as there.
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
      set_from(variable, {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO});
    }
    set_from("SSL_CERT_DIR", {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH});
  }

  void set_token(const std::string& token) { options_.token = token; }

  // One attempt. Returns whether the response was a success and ended as the server meant it to.
  bool fetch(const Request& request, const std::string& range, Reader reader) {
    const std::string& url = request.url;
    set_request(request);
    set(CURLOPT_RANGE, range.empty() ? nullptr : range.c_str());
    set(CURLOPT_REDIR_PROTOCOLS_STR, lower_case(url).starts_with("https:") ? "https" : "http,https");
    reader_ = std::move(reader);
    response_ = {};
    heard_ = ticked_ = Clock::now();
    result_ = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    return result_ == CURLE_OK && is_success(response_.status);
  }

  Response& response() { return response_; }

  // That gave the response, after any redirects.
  std::string final_url() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_EFFECTIVE_URL, &url);
    return url == nullptr ? "" : url;
  }

  // After an attempt that fell short: pauses before the next, or throws if there is to be none.
  void recover(const std::string& url, int failures) {
    const bool last = failures >= max_failures;
    milliseconds pause = first_pause * (1 << (failures - 1));
    if (response_.status >= 400 || (result_ == CURLE_OK && !is_success(response_.status))) {
      const auto asked = seconds_to_wait(response_);
      if (last || !may_pass(response_.status) || asked.value_or(0) > max_pause_seconds) {
        throw Refusal(fmt::format("{} answered with status {}{}", host_of(url), response_.status,
                                  asked ? fmt::format(" and asks to wait {} seconds", *asked) : ""),
                      response_);
      }
      if (asked) pause = seconds(*asked);
    } else if (result_ == CURLE_SSL_CONNECT_ERROR && cause().find("wrong version number") != std::string::npos) {
      fail("{} does not speak HTTPS. For a registry on a private network, use --insecure", host_of(url));
    } else if (is_unreachable(result_) && (last || !reached_)) {
      fail("cannot reach {}: {}. Check the network and the proxy settings", host_of(url), cause());
    } else if (last || (result_ != CURLE_OK && !is_unreachable(result_) && !is_broken_connection(result_))) {
      fail("cannot {} {}: {}", sends_ ? "upload to" : "download from", host_of(url), cause());
    }
    for (const auto end = Clock::now() + pause; Clock::now() < end;) {
      options_.waiting();
      std::this_thread::sleep_for(first_pause);
    }
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void set_request(const Request& request) {
    sends_ = request.method != "GET" && request.method != "HEAD";
    set(CURLOPT_URL, request.url.c_str());
    // libcurl drops the token when a redirect changes the host, the port or the scheme.
    const bool has_token = !request.anonymous && !options_.token.empty();
    set(CURLOPT_HTTPAUTH, has_token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    set(CURLOPT_XOAUTH2_BEARER, has_token ? options_.token.c_str() : nullptr);
    set(CURLOPT_HTTPGET, 1L);
    set(CURLOPT_NOBODY, request.method == "HEAD" ? 1L : 0L);
    set(CURLOPT_FOLLOWLOCATION, sends_ ? 0L : 1L);
    set(CURLOPT_CUSTOMREQUEST, sends_ ? request.method.c_str() : nullptr);
    if (sends_) {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    }
    headers_.reset();
    for (const std::string& header : request.headers)
      headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  void set_from(const char* variable, std::initializer_list<CURLoption> options) {
    const std::string value = setting(variable);
    if (value.empty()) return;
    for (const CURLoption option : options) set(option, value.c_str());
  }

  std::string cause() const {
    if (result_ == CURLE_OK) return "it sent less than was asked for";
    if (result_ == CURLE_ABORTED_BY_CALLBACK) return fmt::format("it sent nothing for {} s", options_.patience.count());
    std::string text = printable(error_[0] != '\0' ? error_.data() : curl_easy_strerror(result_));
    if (result_ == CURLE_PEER_FAILED_VERIFICATION) text += ". SSL_CERT_FILE names the certificates to trust";
    return text;
  }

  // An exception must not pass through libcurl, so it waits until `fetch` has control again.
  template <typename Step>
  bool guarded(const Step& step) noexcept {
    try {
      return !thrown_ && step();
    } catch (...) {
      thrown_ = std::current_exception();
      return false;
    }
  }

  bool take_header(std::string_view line) {
    reached_ = true;
    heard_ = Clock::now();
    const std::size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {
      response_ = {static_cast<long>(number_after(line, " ").value_or(0)), {}, {}};
    } else if (colon != std::string_view::npos) {
      response_.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    }
    if (response_.headers.size() > max_headers) fail("a server sent more than {} headers", max_headers);
    return true;
  }

  bool take_body(std::string_view piece) {
    if (!is_success(response_.status)) return response_.body.append(piece).size() < 4 * KiB;
    const bool more = reader_(response_, piece);
    heard_ = ticked_ = Clock::now();  // the time that the reader took is not the server's
    return more;
  }

  bool tick(curl_off_t uploaded) {
    if (std::exchange(uploaded_, uploaded) != uploaded) heard_ = Clock::now();
    if (Clock::now() - ticked_ > first_pause) {
      ticked_ = Clock::now();
      options_.waiting();
    }
    return Clock::now() - heard_ < options_.patience;
  }

  static std::size_t on_header(const char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& connection = *static_cast<Connection*>(self);
    return connection.guarded([&] { return connection.take_header({data, size}); }) ? size : 0;
  }

  static std::size_t on_body(const char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& connection = *static_cast<Connection*>(self);
    return connection.guarded([&] { return connection.take_body({data, size}); }) ? size : 0;
  }

  static int on_tick(void* self, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*upload_total*/,
                     curl_off_t uploaded) {
    auto& connection = *static_cast<Connection*>(self);
    return connection.guarded([&] { return connection.tick(uploaded); }) ? 0 : 1;
  }

  Options options_;
  Reader reader_;
  Response response_;
  CURLcode result_ = CURLE_OK;
  std::array<char, CURL_ERROR_SIZE> error_ = {};
  std::exception_ptr thrown_;
  Clock::time_point heard_;
  Clock::time_point ticked_;
  curl_off_t uploaded_ = 0;
  bool sends_ = false;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  bool reached_ = false;  // until a server has answered, an unreachable one means being offline
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

bool is_fit_for_token(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c > ' ' && c <= '~'; });
}

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Refusal::Refusal(const std::string& message, Response response)
    : Error(Failure::failed, message), response_(std::make_shared<Response>(std::move(response))) {}

Client::Client(Options options) : connection_(std::make_unique<Connection>(std::move(options))) {}

Client::~Client() = default;

void Client::set_token(const std::string& token) { connection_->set_token(token); }

Response Client::send(const Request& request, Bytes max_size) {
  const std::string& url = request.url;
  for (int failures = 1;; ++failures) {
    std::string body;
    const bool whole = connection_->fetch(request, "", [&](const Response& /*response*/, std::string_view piece) {
      if (body.append(piece).size() > max_size) fail("{} sent more than {}", host_of(url), format_bytes(max_size));
      return true;
    });
    if (whole) return {connection_->response().status, std::move(connection_->response().headers), std::move(body)};
    connection_->recover(url, failures);
  }
}

bool Client::stream(const std::string& url, Bytes file_size, Bytes offset, Bytes size, const Receiver& receive) {
  const Bytes end = offset + size;
  const auto ask_for_rest = [&](const Request& request, bool only_ranges) {
    std::optional<Bytes> position;  // in the file, of the body's next byte
    const std::string range = end - offset == file_size ? "" : fmt::format("{}-{}", offset, end - 1);
    connection_->fetch(request, range, [&](const Response& response, std::string_view piece) {
      if (only_ranges && response.status != partial_content) return false;
      const Bytes first = position ? *position : body_offset(response, file_size, url);
      if (first > offset) fail("{} sent another part of the file than was asked for", host_of(url));
      const Bytes last = first + piece.size();
      position = last;
      if (const Bytes next = std::min(last, end); next > offset) {
        receive(std::as_bytes(std::span(piece)).subspan(offset - first, next - offset));
        offset = next;
      }
      return last <= end;
    });
  };

  if (shortcut_.from == url && size > 0 && size < file_size) {
    ask_for_rest({.url = shortcut_.to, .anonymous = true}, true);
    if (offset == end) {
      shortcut_.has_served = true;
      return true;
    }
    // An address that has served has run out. One that never did may be signed for a single request, as the next will.
    if (!shortcut_.has_served && connection_->response().status >= 400) takes_shortcuts_ = false;
    shortcut_ = {};
  }

  for (int failures = 0; offset < end;) {
    const Bytes start = offset;
    ask_for_rest({.url = url}, false);
    failures = offset - start >= headway ? 1 : failures + 1;
    if (offset < end) connection_->recover(url, failures);
  }
  const bool knows_ranges = connection_->response().status == partial_content;
  if (size > 0 && knows_ranges && takes_shortcuts_ && origin_of(connection_->final_url()) != origin_of(url)) {
    shortcut_ = {url, connection_->final_url()};
  }
  return knows_ranges;
}

}  // namespace snug::store::http
