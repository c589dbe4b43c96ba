// Where a server listens, and the other parts of a URL.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace snug::http {

struct Address {
  std::string host = "127.0.0.1";  // without brackets
  int port = 11434;                // 0 is any free one
  bool secure = false;

  std::string authority() const;  // "[::1]:11434"
  std::string url() const;
};

// Without the spaces and quotes that a file of settings may leave around a value.
std::string_view unquoted(std::string_view text);

// Reads [http[s]://][HOST][:PORT][/] as Ollama reads OLLAMA_HOST. Throws Failure::usage.
Address parse_address(std::string_view text);

// Decodes percent escapes. Nothing if one is malformed or zero.
std::optional<std::string> unescaped(std::string_view text);

}  // namespace snug::http
