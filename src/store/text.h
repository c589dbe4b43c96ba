// Text for the store's messages and settings.
#pragma once

#include <exception>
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

// As OpenSSL takes it.
inline unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

// For what has arrived, and was deleted again.
[[noreturn]] void fail_as_not_kept(std::string_view what, const std::exception& cause);

}  // namespace snug::store
