#include "gguf/quote.h"

#include <fmt/format.h>

namespace snug::gguf {

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 100;
  return fmt::format("{:?}{}", text.substr(0, longest), text.size() > longest ? "..." : "");
}

}  // namespace snug::gguf
