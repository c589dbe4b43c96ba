#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>

#include "base/bytes.h"

namespace snug::os {

class Descriptor;

// Lets any thread end another's wait. A ring that nobody waits for ends the next wait.
class Bell {
 public:
  Bell();
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell();

  void ring() const;
  void wait(std::chrono::milliseconds timeout) const;

 private:
  friend class Channel;
  std::unique_ptr<Descriptor> listening_;
  std::unique_ptr<Descriptor> ringing_;
};

// One end of a two-way line between processes, which carries whole messages in order. Not thread-safe.
class Channel {
 public:
  static constexpr Bytes max_message = 64 * MiB;
  static constexpr std::chrono::milliseconds forever{-1};

  explicit Channel(Descriptor socket);
  Channel(Channel&&) noexcept;
  Channel& operator=(Channel&&) noexcept;
  ~Channel();

  // Never waits, so that two senders cannot block each other: what is left over goes out during `flush` or `receive`.
  // A message to a closed end is dropped.
  void send(std::string_view message);
  void flush();

  // The message lasts until the next call. None when the time is up, a signal has arrived, the bell has rung or the
  // line has ended.
  std::optional<std::string_view> receive(std::chrono::milliseconds timeout, const Bell* bell = nullptr);

  // The other end has closed, and every whole message from it has been received.
  bool ended() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::os
