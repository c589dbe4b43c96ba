#include "http/client.h"

#include <curl/curl.h>

#include <exception>
#include <memory>

#include "base/bytes.h"

namespace snug::http {
namespace {

constexpr Bytes max_line = 256 * MiB;
constexpr long connect_seconds = 5;

// An exception cannot pass through the library, so it waits here.
struct Transfer {
  const Query& query;
  CURL* curl;
  Reply reply;
  std::exception_ptr failure;

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  void take(std::string_view piece) {
    const bool by_lines = query.take_line && status() == 200;
    for (std::size_t end = piece.find('\n'); by_lines && end != std::string_view::npos; end = piece.find('\n')) {
      query.take_line(reply.body.append(piece.substr(0, end)));
      reply.body.clear();
      piece.remove_prefix(end + 1);
    }
    if (reply.body.append(piece).size() > max_line) fail("the server's reply is over {}", format_bytes(max_line));
  }

  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, Transfer* self) {
    try {
      self->take({data, size});
      return size;
    } catch (...) {
      self->failure = std::current_exception();
      return 0;
    }
  }

  static int on_tick(Transfer* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    try {
      if (self->query.waiting) self->query.waiting();
      return 0;
    } catch (...) {
      self->failure = std::current_exception();
      return 1;
    }
  }
};

}  // namespace

Reply send(const Query& query) {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  if (!curl || !headers) throw std::bad_alloc();
  Transfer transfer{query, curl.get()};
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl.get(), option, value); };
  set(CURLOPT_URL, query.url.c_str());
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, connect_seconds);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(query.time_limit.count()));
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
  set(CURLOPT_XFERINFODATA, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);
  if (!query.body.empty()) set(CURLOPT_POSTFIELDS, query.body.c_str());
  if (!query.key.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, query.key.c_str());
  }

  const CURLcode result = curl_easy_perform(curl.get());
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (result != CURLE_OK) throw Unreachable(curl_easy_strerror(result));
  transfer.reply.status = transfer.status();
  if (curl_header* server = nullptr;
      curl_easy_header(curl.get(), "Server", 0, CURLH_HEADER, -1, &server) == CURLHE_OK) {
    transfer.reply.server = server->value;
  }
  return std::move(transfer.reply);
}

}  // namespace snug::http
