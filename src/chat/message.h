// A conversation, whichever protocol it came in.
#pragma once

#include <string>
#include <vector>

#include "json/value.h"

namespace snug::chat {

struct Tool {
  std::string name;
  std::string description;
  json::Value parameters;  // a JSON schema, or null
};

struct ToolCall {
  std::string id;
  std::string name;
  json::Object arguments;
};

struct ToolChoice {
  enum class Mode { automatic, none, required };
  Mode mode = Mode::automatic;
  std::string name;  // with `required`, the one tool that may be called
  bool parallel = true;
};

struct Message {
  std::string role;  // "system", "user", "assistant" or "tool"
  std::string content;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::string tool_name;  // a result names its tool, its call, or both
  std::string tool_call_id;
  std::vector<std::string> images;        // each as the bytes of its file
  std::vector<std::size_t> image_places;  // in the content, in order. Without any, the images go first
};

inline bool is_system(const Message& message) { return message.role == "system" || message.role == "developer"; }

}  // namespace snug::chat
