// Text for the store's messages and settings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snug::store {

// Text from a server, cut short and made safe for a terminal.
std::string printable(std::string_view text);

// "a, b, c", with the end of a long list left out.
std::string listed(const std::vector<std::string>& items);

// An environment variable without the blanks and quotes that an env file leaves around it. Empty if it is not set.
std::string setting(const char* variable);

}  // namespace snug::store
