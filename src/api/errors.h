// From an exception to a status, and to each protocol's words for it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "json/value.h"

namespace snug::api {

// Decides how errors are worded and streams are framed.
enum class Protocol { ollama, openai, responses, anthropic, llama };

struct Fault {
  int status = 500;
  std::string message;
  json::Object document;
  std::optional<std::int64_t> retry_after;  // in seconds
};

// Of the exception that is being handled.
Fault current_fault(Protocol protocol);

}  // namespace snug::api
