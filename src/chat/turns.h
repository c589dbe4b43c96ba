// What a template is run on, in either language.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "chat/message.h"

namespace snug::chat {

struct Turns {
  std::span<const Message> messages;
  std::span<const Tool> tools;
  std::optional<bool> think;
  std::string_view effort;
};

// Templates build control tokens from roles, as in '<|' + role + '|>', so a role must not be free to spell any.
inline bool is_known_role(std::string_view role) {
  return role == "system" || role == "user" || role == "assistant" || role == "tool" || role == "developer";
}

}  // namespace snug::chat
