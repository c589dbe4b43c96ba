#include "backends/remote/line.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace snug::remote {
namespace {

struct Envelope {
  Kind kind;
  int rank;
  std::uint32_t session;
};

}  // namespace

std::string_view Letter::seal(std::string& buffer) const {
  const Envelope envelope{kind, rank, session};
  buffer.clear();
  buffer.reserve(sizeof envelope + body.size());
  return buffer.append(reinterpret_cast<const char*>(&envelope), sizeof envelope).append(body);
}

Letter Letter::open(std::string_view message) {
  Envelope envelope{};
  if (message.size() < sizeof envelope) fail("a message from another host is damaged");
  std::memcpy(&envelope, message.data(), sizeof envelope);
  return {envelope.kind, envelope.rank, envelope.session, message.substr(sizeof envelope)};
}

std::chrono::steady_clock::duration AwakeClock::now() {
  constexpr std::chrono::steady_clock::duration longest_step = std::chrono::milliseconds(250);
  const auto time = std::chrono::steady_clock::now();
  total_ += std::min(time - last_, longest_step);
  last_ = time;
  return total_;
}

void Line::send(Kind kind, int rank, std::string_view body) {
  channel_.send(Letter{kind, rank, 0, body}.seal(buffer_));
  channel_.flush();
}

std::optional<Letter> Line::receive(std::chrono::milliseconds timeout) {
  const std::optional<std::string_view> message = channel_.receive(timeout);
  return message ? std::optional(Letter::open(*message)) : std::nullopt;
}

}  // namespace snug::remote
