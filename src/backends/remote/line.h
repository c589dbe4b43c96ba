// How a process reaches those on other hosts. It makes no call of MPI itself: its rank carries its letters.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "os/channel.h"

namespace snug::remote {

enum class Kind : std::uint32_t {
  // Between processes.
  word,
  parcel,
  // From rank 0 to its process, about `rank`.
  ended,   // its process has: the body says how
  killed,  // likewise, for lack of memory
  silent,
  // From any rank. To a process, `rank` is how many there are.
  beat,
  // Between ranks.
  reset,
  quit,
};

struct Letter {
  Kind kind = Kind::word;
  int rank = 0;               // that it goes to, or comes from
  std::uint32_t session = 0;  // between ranks: which of rank 0's processes it belongs to
  std::string_view body;

  // Overwrites `buffer`, and returns a view of it.
  std::string_view seal(std::string& buffer) const;
  static Letter open(std::string_view message);
};

// Counts only the time in which this process ran, so that one that was suspended finds nobody late.
class AwakeClock {
 public:
  std::chrono::steady_clock::duration now();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration total_{};
};

class Line {
 public:
  explicit Line(os::Channel channel) : channel_(std::move(channel)) {}

  void send(Kind kind, int rank, std::string_view body);

  // It lasts until the next is received. None when the time is up or the line has ended.
  std::optional<Letter> receive(std::chrono::milliseconds timeout);
  bool ended() const { return channel_.ended(); }

 private:
  os::Channel channel_;
  std::string buffer_;
};

}  // namespace snug::remote
