// The chat's /set, /show and /save.
#pragma once

#include <string_view>

#include "cli/console.h"
#include "cli/conversation.h"

namespace snug::cli {

inline constexpr std::string_view triple_quotes = R"(""")";

// Returns false if `typed` is none of them. Throws if it is one and fails, and the conversation is then as it was.
bool run_chat_command(std::string_view typed, Conversation& conversation, Console& console);

// Whether `typed` is a /set whose """ is still open.
bool is_unfinished_setting(std::string_view typed);

}  // namespace snug::cli
