#include "http/address.h"

#include <fmt/format.h>

#include <charconv>

#include "base/error.h"
#include "base/strings.h"

namespace snug::http {

std::string Address::authority() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

std::string Address::url() const { return (secure ? "https://" : "http://") + authority(); }

std::string_view unquoted(std::string_view text) {
  text = trimmed(text);
  const bool quoted = text.size() >= 2 && (text.front() == '"' || text.front() == '\'') && text.back() == text.front();
  return quoted ? trimmed(text.substr(1, text.size() - 2)) : text;
}

Address parse_address(std::string_view text) {
  const auto refuse = [&](std::string_view cause) {
    fail(Failure::usage, "{:?} is not an address such as 127.0.0.1:11434: {}", text.substr(0, 100), cause);
  };
  const std::string lowered = lower_case(unquoted(text));
  std::string_view rest = lowered;
  Address address;
  if (rest.empty()) return address;
  if (const std::size_t end = rest.find("://"); end != std::string_view::npos) {
    address.secure = rest.starts_with("https:");
    if (!address.secure && !rest.starts_with("http:")) refuse("its scheme is not http");
    address.port = address.secure ? 443 : 80;
    rest.remove_prefix(end + 3);
  }
  rest = rest.substr(0, rest.find('/'));

  const bool bracketed = rest.starts_with('[');
  const std::size_t colon = rest.find(':', bracketed ? rest.find(']') : 0);
  if (colon != std::string_view::npos && (bracketed || colon == rest.rfind(':'))) {
    const auto [end, error] = std::from_chars(rest.data() + colon + 1, rest.data() + rest.size(), address.port);
    if (error != std::errc() || end != rest.data() + rest.size() || address.port < 0 || address.port > 65535) {
      refuse("its port is not a number from 0 to 65535");
    }
    rest = rest.substr(0, colon);
  }
  if (bracketed && rest.ends_with(']')) rest = rest.substr(1, rest.size() - 2);
  if (rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_:%") != std::string_view::npos) {
    refuse("its host is neither a name nor an IP address");
  }
  address.host = rest.empty() ? "0.0.0.0" : rest;
  return address;
}

std::optional<std::string> unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      const std::string_view digits = text.substr(i + 1, 2);
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr;
      if (end - digits.data() != 2 || byte == 0) return std::nullopt;
      i += 2;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

}  // namespace snug::http
