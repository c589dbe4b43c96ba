#include "http/server.h"

#include <algorithm>
#include <array>
#include <future>
#include <list>
#include <thread>
#include <utility>
#include <vector>

// After <utility>, which Boost 1.74 forgets.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/host_name.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/strings.h"
#include "os/conventions.h"

namespace snug::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

using Headers = std::vector<std::pair<std::string, std::string>>;

constexpr Bytes max_head = 64 * KiB;
constexpr Bytes max_read_ahead = 2 * max_head;
constexpr Bytes body_step = 16 * KiB;
constexpr std::chrono::years no_limit{1};
constexpr auto time_for_last_words = 2s;

std::string_view view(beast::string_view text) { return {text.data(), text.size()}; }

// Collects what the library's parser finds.
class Request final : public beast::http::basic_parser<true> {
 public:
  Request() {
    header_limit(max_read_ahead);
    body_limit(std::numeric_limits<std::uint64_t>::max());
  }

  // Removes from `input` what it could use.
  error_code take(std::string& input) {
    error_code error;
    eager(is_header_done());
    const std::size_t used = put(asio::const_buffer(input.data(), input.size()), error);
    input.erase(0, used);
    taken += used;
    return error == beast::http::error::need_more ? error_code() : error;
  }

  std::string method;
  std::optional<std::string> path;
  std::string query;
  bool modern = true;  // HTTP/1.1
  Headers headers;
  std::string body;  // what has not been handed over
  Bytes taken = 0;

 private:
  using Text = beast::string_view;

  void on_request_impl(beast::http::verb, Text verb, Text target, int version, error_code&) override {
    const std::size_t mark = std::min(target.find('?'), target.size());
    method = view(verb);
    path = unescaped(view(target.substr(0, mark)));
    if (mark < target.size()) query = view(target.substr(mark + 1));
    modern = version >= 11;
  }
  void on_field_impl(beast::http::field, Text name, Text value, error_code&) override {
    if (!is_header_done()) headers.emplace_back(lower_case(view(name)), view(value));
  }
  std::size_t on_body_impl(Text piece, error_code&) override {
    body += view(piece);
    return piece.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t, Text piece, error_code& error) override {
    return on_body_impl(piece, error);
  }
  void on_response_impl(int, Text, int, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}
};

class Connection;

// Only the I/O thread touches it.
struct Pool {
  Limits limits;
  const Handler* handler = nullptr;
  std::list<Connection*> open;  // those that last finished a request come last
  bool stopping = false;
};

// The I/O thread owns the socket, the timer and the input. The handler's thread owns the request and the reply, and
// lends them to the I/O thread while it waits in `await`.
class Connection final : public Exchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(asio::io_context& io, tcp::socket socket, Pool& pool)
      : io_(io), pool_(pool), socket_(std::move(socket)), timer_(io), place_(pool.open.insert(pool.open.end(), this)) {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    peer_ = socket_.remote_endpoint(ignored).address().to_string();
  }
  ~Connection() override { close(); }

  // ---- On the I/O thread

  bool has_handler() const { return phase_ == Phase::handling; }

  void expect_request() {
    phase_ = Phase::idle;
    request_.emplace();
    reply_ = {};
    gone_ = {};
    limit_wait(pool_.limits.idle);
    advance();
  }

  // Without a handler. `message` needs no escaping.
  void refuse(int status, std::string_view message) {
    const std::string body = fmt::format(R"({{"error":"{}"}})", message);
    request_.emplace();
    reply_ = {};
    if (status == 503) add_header("Retry-After", "1");
    output_ = head(status, "application/json", body.size()) + body;
    phase_ = Phase::closing;
    transmit();
    receive();
  }

  void stop() {
    if (!has_handler()) return close();
    gone_.request_stop();
    if (wants_body_) resume(Outcome::gone);
    if (!output_.empty()) limit_wait(time_for_last_words);
  }

  void close() {
    if (!socket_.is_open()) return;
    error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
    pool_.open.erase(place_);
    gone_.request_stop();
    resume(Outcome::gone);
  }

  // ---- On the handler's thread

  std::string_view method() const override { return request_->method; }
  std::string_view path() const override { return *request_->path; }
  std::string_view query() const override { return request_->query; }
  std::string_view peer() const override { return peer_; }
  std::stop_token gone() const override { return gone_.get_token(); }
  int status() const override { return reply_.status; }

  std::optional<std::string_view> header(std::string_view name) const override {
    const auto found = std::ranges::find(request_->headers, lower_case(name), &Headers::value_type::first);
    return found == request_->headers.end() ? std::nullopt : std::optional<std::string_view>(found->second);
  }

  void read_body(Bytes limit, const std::function<void(std::string_view)>& take) override {
    const auto check = [limit](Bytes size) {
      if (size > limit) throw StatusError(413, fmt::format("the request's body is over {}", format_bytes(limit)));
    };
    if (request_->is_done()) return;
    check(request_->content_length().value_or(0));
    if (request_->modern && lower_case(header("Expect").value_or("")) == "100-continue") {
      send("HTTP/1.1 100 Continue\r\n\r\n");
    }
    for (Bytes size = 0; !request_->is_done();) {
      await([this] { want_body(); });
      const std::string piece = std::exchange(request_->body, {});
      check(size += piece.size());
      take(piece);
    }
  }

  void add_header(std::string_view name, std::string_view value) override {
    reply_.headers.append(name).append(": ");
    for (const char c : value) reply_.headers += static_cast<unsigned char>(c) < 0x20 || c == 0x7f ? ' ' : c;
    reply_.headers += "\r\n";
  }

  void reply(int status, std::string_view content_type, std::string_view body) override {
    send(head(status, content_type, body.size()).append(method() == "HEAD" ? "" : body));
  }

  void start_stream(std::string_view content_type) override { send(head(200, content_type, std::nullopt)); }

  void write(std::string_view piece) override {
    if (piece.empty() || method() == "HEAD") return;
    send(reply_.chunked ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : std::string(piece));
  }

 private:
  enum class Phase { idle, head, handling, closing };
  enum class Outcome { done, gone, late, malformed };

  struct Reply {
    int status = 0;
    std::string headers;
    bool chunked = false;
    bool reusable = false;  // the connection, afterwards
  };

  std::string head(int status, std::string_view content_type, std::optional<std::size_t> size) {
    SNUG_ASSERT(reply_.status == 0);
    if (!content_type.empty()) add_header("Content-Type", content_type);
    if (size && status != 204 && status != 304) add_header("Content-Length", std::to_string(*size));
    if (!size && request_->modern) add_header("Transfer-Encoding", "chunked");
    reply_.chunked = !size && request_->modern && method() != "HEAD";
    reply_.reusable = request_->is_done() && request_->keep_alive() && (size || request_->modern);
    add_header("Connection", reply_.reusable ? "keep-alive" : "close");
    const auto reason = beast::http::obsolete_reason(beast::http::int_to_status(status));
    std::string text = fmt::format("HTTP/1.1 {} {}\r\n{}\r\n", status, view(reason), reply_.headers);
    reply_.status = status;
    return text;
  }

  void send(std::string bytes) {
    await([&] {
      output_ = std::move(bytes);
      transmit();
    });
  }

  // Has the I/O thread start something that ends in `resume`.
  void await(const std::function<void()>& start) {
    std::promise<Outcome> promise;
    std::future<Outcome> outcome = promise.get_future();
    asio::post(io_, [this, &start, promise = std::move(promise)]() mutable {
      waiter_ = std::move(promise);
      try {
        socket_.is_open() ? start() : resume(Outcome::gone);
      } catch (const std::bad_alloc&) {
        close();
      }
    });
    switch (outcome.get()) {
      case Outcome::gone:
        throw Disconnected();
      case Outcome::late:
        throw StatusError(408, "the request's body arrived too slowly");
      case Outcome::malformed:
        throw StatusError(400, "the request's chunked body is malformed");
      case Outcome::done:
        break;
    }
  }

  bool run_handler() noexcept {
    try {
      (*pool_.handler)(*this);
      if (reply_.status == 0) reply(500, "", "");
      if (reply_.chunked) send("0\r\n\r\n");
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  // Nothing else would end the connection, so a lack of memory is waited out.
  void hand_back(bool sound) {
    for (;; std::this_thread::sleep_for(10ms)) {
      try {
        return asio::post(io_, [self = shared_from_this(), sound] { self->end_handler(sound); });
      } catch (const std::bad_alloc&) {
      }
    }
  }

  // ---- On the I/O thread

  void resume(Outcome outcome) {
    if (!waiter_) return;
    wants_body_ = false;
    std::exchange(waiter_, std::nullopt)->set_value(outcome);
    limit_wait(no_limit);
  }

  // The pending wait also keeps the connection alive, and the I/O thread at work.
  void limit_wait(std::chrono::steady_clock::duration time) {
    if (!socket_.is_open()) return;
    timer_.expires_after(time);
    timer_.async_wait([this, self = shared_from_this()](error_code error) {
      if (error || !socket_.is_open() || timer_.expiry() > std::chrono::steady_clock::now()) return;
      if (wants_body_) return resume(Outcome::late);
      phase_ == Phase::head ? refuse(408, "the request's head arrived too slowly") : close();
    });
  }

  // Goes on during a handler's work, which is how a disconnection shows.
  void receive() {
    if (phase_ == Phase::closing) input_.clear();
    if (receiving_ || input_ended_ || input_.size() >= max_read_ahead || !socket_.is_open()) return;
    socket_.async_read_some(asio::buffer(arrived_), [this, self = shared_from_this()](error_code error, Bytes size) {
      receiving_ = false;
      input_ended_ = error.failed();
      if (input_ended_) gone_.request_stop();
      input_.append(arrived_.data(), size);
      advance();
    });
    receiving_ = true;
  }

  void transmit(std::size_t sent = 0) {
    if (sent == output_.size()) {
      output_ = std::string();
      return has_handler() ? resume(Outcome::done) : linger();
    }
    limit_wait(pool_.stopping ? time_for_last_words : pool_.limits.patience);
    socket_.async_write_some(asio::buffer(output_) + sent,
                             [this, sent, self = shared_from_this()](error_code error, std::size_t size) {
                               error ? close() : transmit(sent + size);
                             });
  }

  // Closing with input unread would reset the connection, and the client could lose the reply.
  void linger() {
    if (input_ended_ || pool_.stopping) return close();
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    phase_ = Phase::closing;
    limit_wait(pool_.limits.patience);
    receive();
  }

  void advance() {
    if (!socket_.is_open()) return;
    if (phase_ == Phase::idle || phase_ == Phase::head) parse_head();
    if (wants_body_) parse_body();
    if (input_ended_ && !has_handler() && output_.empty()) close();
    receive();
  }

  void parse_head() {
    if (phase_ == Phase::idle) input_.erase(0, input_.find_first_not_of("\r\n"));
    if (input_.empty()) return;
    if (std::exchange(phase_, Phase::head) == Phase::idle) limit_wait(pool_.limits.patience);
    const error_code error = request_->take(input_);
    const bool whole = request_->is_header_done();
    if (error && error != beast::http::error::header_limit) {
      refuse(400, fmt::format("this is not a plain HTTP/1 request: {}", error.message()));
    } else if (request_->taken + (whole ? 0 : input_.size()) > max_head) {
      refuse(431, fmt::format("the request's head is over {}", format_bytes(max_head)));
    } else if (whole && !request_->path) {
      refuse(400, "the path has a malformed escape");
    } else if (whole && header("Transfer-Encoding") && !request_->chunked()) {
      refuse(400, "the only transfer encoding is chunked");
    } else if (whole) {
      start_handler();
    }
  }

  void want_body() {
    if (pool_.stopping) return resume(Outcome::gone);
    wants_body_ = true;
    limit_wait(pool_.limits.patience);
    advance();
  }

  void parse_body() {
    if (!input_.empty() && request_->take(input_)) return resume(Outcome::malformed);
    if (request_->is_done() || request_->body.size() >= body_step) return resume(Outcome::done);
    if (input_.size() > max_head) return resume(Outcome::malformed);
    if (input_ended_) close();
  }

  void start_handler() {
    limit_wait(no_limit);
    if (input_ended_) gone_.request_stop();
    try {
      thread_ = std::thread(
          [this, self = shared_from_this(), work = asio::make_work_guard(io_)] { hand_back(run_handler()); });
      phase_ = Phase::handling;
    } catch (const std::exception&) {
      refuse(503, "the server cannot start another thread");
    }
  }

  void end_handler(bool sound) {
    thread_.join();
    phase_ = Phase::closing;
    if (!sound || pool_.stopping || !socket_.is_open()) return close();
    pool_.open.splice(pool_.open.end(), pool_.open, place_);
    reply_.reusable ? expect_request() : linger();
  }

  asio::io_context& io_;
  Pool& pool_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  std::list<Connection*>::iterator place_;
  std::string peer_;

  Phase phase_ = Phase::idle;
  std::array<char, body_step> arrived_{};
  std::string input_;
  std::string output_;
  bool receiving_ = false;
  bool input_ended_ = false;  // a client that has closed only its own half can still be answered
  bool wants_body_ = false;
  std::optional<std::promise<Outcome>> waiter_;

  std::thread thread_;
  std::stop_source gone_;
  std::optional<Request> request_;
  Reply reply_;
};

}  // namespace

struct Server::State {
  Pool pool;
  asio::io_context io{1};
  tcp::acceptor acceptor{io};
  asio::steady_timer pause{io};
  asio::signal_set signals{io};

  void listen(const Address& address) {
    const auto found = tcp::resolver(io).resolve(address.host, std::to_string(address.port), tcp::resolver::passive);
    const auto v4 =
        std::find_if(found.begin(), found.end(), [](auto& one) { return one.endpoint().address().is_v4(); });
    const tcp::endpoint endpoint = *(v4 == found.end() ? found.begin() : v4);
    // On Windows, reusing an address means taking it from a server that still listens there.
    acceptor = tcp::acceptor(io, endpoint, !os::is_windows);
  }

  bool make_room() {
    const auto idle = std::ranges::find_if_not(pool.open, &Connection::has_handler);
    if (idle == pool.open.end()) return false;
    (*idle)->close();
    return true;
  }

  void accept() {
    acceptor.async_accept([this](error_code error, tcp::socket socket) {
      if (pool.stopping) return;
      if (error) return accept_later();
      accept();
      bool has_room = true;
      while (has_room && pool.open.size() >= pool.limits.connections) has_room = make_room();
      const auto connection = std::make_shared<Connection>(io, std::move(socket), pool);
      if (has_room) return connection->expect_request();
      connection->refuse(503, fmt::format("the server is at its limit of {} connections", pool.limits.connections));
    });
  }

  // The process is out of descriptors or memory. Clients wait in the system's queue meanwhile.
  void accept_later() {
    make_room();
    pause.expires_after(20ms);
    pause.async_wait([this](error_code) {
      if (!pool.stopping) accept();
    });
  }

  void stop() {
    pool.stopping = true;
    signals.clear();
    acceptor.close();
    for (auto next = pool.open.begin(); next != pool.open.end();) (*next++)->stop();
  }
};

Server::Server(const Address& address, Limits limits) : state_(std::make_unique<State>()) {
  if (address.secure) fail(Failure::usage, "snug serves plain HTTP, not {}: put a proxy before it", address.url());
  state_->pool.limits = limits;
  try {
    state_->listen(address);
  } catch (const boost::system::system_error& error) {
    if (error.code() != asio::error::address_in_use) {
      fail("cannot listen on {}: {}", address.authority(), error.code().message());
    }
    fail("{} is in use. Ollama or another snug may be running: stop it, or choose another --port", address.authority());
  }
}

Server::~Server() = default;

Address Server::address() const {
  const tcp::endpoint endpoint = state_->acceptor.local_endpoint();
  return {endpoint.address().to_string(), endpoint.port()};
}

bool Server::is_loopback() const { return state_->acceptor.local_endpoint().address().is_loopback(); }

void Server::run(const Handler& handler, const std::function<void()>& started) {
  state_->pool.handler = &handler;
  state_->signals.add(SIGINT);
  state_->signals.add(SIGTERM);
  state_->signals.async_wait([this](error_code, int) { state_->stop(); });
  state_->accept();
  started();
  while (!state_->io.stopped()) {
    try {
      state_->io.run();
    } catch (const std::bad_alloc&) {
      // The connection that it met runs out of time, and the others go on.
    }
  }
}

bool is_local_host(const std::string& host) {
  error_code error;
  const asio::ip::address address = asio::ip::make_address(host, error);
  if (error) {
    return host == "localhost" || host.ends_with(".localhost") || host.ends_with(".local") ||
           host.ends_with(".internal") || host == lower_case(asio::ip::host_name(error));
  }
  if (address.is_loopback() || address.is_unspecified()) return true;
  if (address.is_v6()) return address.to_v6().is_link_local() || (address.to_v6().to_bytes()[0] & 0xfe) == 0xfc;
  const auto [a, b, c, d] = address.to_v4().to_bytes();
  return a == 10 || (a == 172 && b >= 16 && b < 32) || (a == 192 && b == 168) || (a == 169 && b == 254);
}

}  // namespace snug::http
