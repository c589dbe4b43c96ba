// Requests, through the router to a real worker. There is no socket. FUZZ_MODEL names the model's file.
#include <cstdlib>

#include "api/router.h"
#include "base/strings.h"
#include "http/address.h"
#include "os/system_files.h"
#include "targets.h"
#include "text/unicode.h"

namespace snug::fuzz {
namespace {

class MemoryExchange final : public http::Exchange {
 public:
  // "METHOD TARGET", with a line for each header after it.
  MemoryExchange(std::string_view head, std::string_view body) : lines_(os::split(head, '\n')), body_(body) {
    const std::vector<std::string_view> words = os::split(lines_.empty() ? "" : lines_.front(), ' ');
    if (words.size() != 2) fail("the request's line is malformed");
    method_ = words[0];
    const std::size_t mark = words[1].find('?');
    path_ = http::unescaped(words[1].substr(0, mark)).value_or("/");
    if (mark != std::string_view::npos) query_ = words[1].substr(mark + 1);
  }

  const std::string& sent() const { return sent_; }

  std::string_view method() const override { return method_; }
  std::string_view path() const override { return path_; }
  std::string_view query() const override { return query_; }
  std::string_view peer() const override { return "127.0.0.1"; }
  std::stop_token gone() const override { return {}; }
  int status() const override { return status_; }
  void add_header(std::string_view /*name*/, std::string_view /*value*/) override {}
  void read_body(Bytes /*limit*/, const std::function<void(std::string_view)>& take) override { take(body_); }
  void start_stream(std::string_view content_type) override { reply(200, content_type, ""); }
  void write(std::string_view piece) override { sent_ += piece; }

  std::optional<std::string_view> header(std::string_view name) const override {
    for (const std::string_view line : lines_) {
      if (lower_case(line).starts_with(lower_case(name) + ":")) return trimmed(line.substr(name.size() + 1));
    }
    return std::nullopt;
  }

  void reply(int status, std::string_view /*content_type*/, std::string_view body) override {
    require(status_ == 0, "a request gets one reply", body);
    status_ = status;
    sent_ = body;
  }

 private:
  std::vector<std::string_view> lines_;
  std::string_view body_;
  std::string_view method_;
  std::string path_;
  std::string_view query_;
  int status_ = 0;
  std::string sent_;
};

service::Settings serving_settings() {
  const char* variable = std::getenv("FUZZ_MODEL");
  require(variable != nullptr, "FUZZ_MODEL is set");
  const std::filesystem::path model = variable;
  service::Settings settings{.store = model.parent_path() / "store", .served = {{"m", {model}}}};
  settings.scheduler.wishes = {.threads = 1, .devices = std::vector<std::string>{"cpu"}};
  settings.scheduler.log = [](std::string_view sentence) {
    require(sentence.find("restarting") == std::string_view::npos, "no request ends a worker", sentence);
  };
  return settings;
}

// These would go to whichever host the input names.
bool may_use_network(std::string_view path) {
  for (const std::string_view word : {"pull", "push", "create"}) {
    if (path.find(word) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace

void read_request(std::string_view input) {
  static service::Service service(serving_settings());
  static api::Router router(service, {}, 64 * MiB, [](std::string_view) {});
  const std::vector<std::string_view> parts = parts_of(input, 2);
  MemoryExchange exchange(parts[0], parts[1]);
  if (may_use_network(exchange.path())) return;
  router.answer(exchange);
  const std::string& sent = exchange.sent();
  require(exchange.status() != 0 && exchange.status() != 500, "no request is the server's fault", sent);
  require(text::valid_prefix_size(sent) == sent.size(), "a reply is UTF-8", sent);
  if (exchange.status() >= 400) fail("status {}", exchange.status());
}

}  // namespace snug::fuzz
