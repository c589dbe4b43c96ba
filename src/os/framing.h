// For the sources of `os` only: how a Channel's messages lie in a stream of bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "os/channel.h"

namespace snug::os {

using MessageLength = std::uint32_t;  // goes before each message

inline void check_message_length(Bytes length) {
  if (length <= Channel::max_message) return;
  fail("a message of {} between snug's processes is over the limit of {}", format_bytes(length),
       format_bytes(Channel::max_message));
}

// The room of a large message is not kept for good.
inline void empty_buffer(std::string& buffer) {
  buffer.clear();
  if (buffer.capacity() > MiB) buffer.shrink_to_fit();
}

inline void append_message(std::string& stream, std::string_view message) {
  check_message_length(message.size());
  const auto length = static_cast<MessageLength>(message.size());
  stream.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
}

class Inbox {
 public:
  void add(std::string_view bytes) { bytes_.erase(0, std::exchange(taken_, 0)).append(bytes); }

  // The next whole message, which lasts until the next call.
  std::optional<std::string_view> take() {
    if (taken_ == bytes_.size()) {
      empty_buffer(bytes_);
      taken_ = 0;
    }
    const std::string_view rest = std::string_view(bytes_).substr(taken_);
    MessageLength length = 0;
    if (rest.size() < sizeof length) return std::nullopt;
    std::memcpy(&length, rest.data(), sizeof length);
    check_message_length(length);
    if (rest.size() < sizeof length + length) return std::nullopt;
    taken_ += sizeof length + length;
    return rest.substr(sizeof length, length);
  }

 private:
  std::string bytes_;
  std::size_t taken_ = 0;
};

}  // namespace snug::os
