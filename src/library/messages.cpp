#include "library/messages.h"

#include <cstring>
#include <new>

#include "base/error.h"
#include "os/channel.h"

namespace snug::library {
namespace {

// An upgrade can replace the program under a library that is loaded. This changes whenever a message's meaning does.
constexpr std::uint32_t edition = 1;

struct Head {
  std::uint32_t edition = 0;
  std::int32_t kind = 0;
  CallId call = 0;
  std::uint64_t json_size = 0;
};

template <typename Kind>
std::string encoded(const Message<Kind>& message, std::string_view what) {
  const Head head{edition, static_cast<std::int32_t>(message.kind), message.call, message.json.size()};
  const Bytes size = sizeof head + message.json.size() + message.bytes.size();
  if (size > os::Channel::max_message) {
    fail(Failure::usage, "the {} has {} bytes, more than the limit of {}", what, size,
         format_bytes(os::Channel::max_message));
  }
  std::string text;
  text.reserve(size);
  text.append(reinterpret_cast<const char*>(&head), sizeof head).append(message.json).append(message.bytes);
  return text;
}

template <typename Kind>
Message<Kind> decoded(std::string_view text) {
  Head head;
  if (text.size() >= sizeof head) std::memcpy(&head, text.data(), sizeof head);
  if (head.edition != edition || head.json_size > text.size() - sizeof head) {
    fail("libsnug and the snug program are of different versions");
  }
  text.remove_prefix(sizeof head);
  return {head.call, static_cast<Kind>(head.kind), std::string(text.substr(0, head.json_size)),
          std::string(text.substr(head.json_size))};
}

}  // namespace

std::string encode(const Request& request) { return encoded(request, "request"); }
std::string encode(const Reply& reply) { return encoded(reply, "result"); }
Request decode_request(std::string_view message) { return decoded<Verb>(message); }
Reply decode_reply(std::string_view message) { return decoded<snug_status>(message); }

Reply failure(snug_status status, std::string message, json::Object figures) {
  figures.append("message", message);
  return {.kind = status, .json = json::dump(std::move(figures)), .bytes = std::move(message)};
}

Reply current_failure() {
  try {
    throw;
  } catch (const Error& error) {
    if (error.failure() == Failure::memory) return failure(SNUG_NO_MEMORY, error.what());
    return failure(error.failure() == Failure::usage ? SNUG_INVALID : SNUG_FAILED, error.what());
  } catch (const std::bad_alloc&) {
    return {.kind = SNUG_NO_MEMORY, .bytes = "out of memory"};  // short enough to need no allocation
  } catch (const std::exception& error) {
    return failure(SNUG_FAILED, error.what());
  }
}

}  // namespace snug::library
