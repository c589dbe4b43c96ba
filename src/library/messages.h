// What the shared library says to the snug process that hosts its model, and what that answers.
#pragma once

#include <snug.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "json/value.h"

namespace snug::library {

inline constexpr std::string_view host_argument = "--internal-library";

enum class Verb : std::int32_t {
  open,  // comes first: the settings, and as bytes the working directory, a NUL and the model's name
  close,
  cancel,
  plan,
  describe,
  load,
  generate,
  chat,
  embed,
  tokenize,
  detokenize,
};

using CallId = std::uint64_t;

template <typename Kind>
struct Message {
  CallId call = 0;
  Kind kind{};
  std::string json = "{}";
  std::string bytes;  // a text that need not be UTF-8
};

using Request = Message<Verb>;
using Reply = Message<snug_status>;

// Both throw Failure::usage for one that is too large for a channel.
std::string encode(const Request& request);
std::string encode(const Reply& reply);

// Both throw for one from a snug whose messages differ.
Request decode_request(std::string_view message);
Reply decode_reply(std::string_view message);

Reply failure(snug_status status, std::string message, json::Object figures = {});

// Of the exception that is being handled.
Reply current_failure();

}  // namespace snug::library
