#include "text/whole_tokens.h"

#include <algorithm>
#include <span>

namespace snug::text {

WholeTokens::WholeTokens(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.kind(token) != Kind::added && vocabulary.kind(token) != Kind::control) continue;
    sorted_.push_back(token);
    first_bytes_.set(static_cast<unsigned char>(vocabulary.bytes(token).front()));
  }
  const auto spelling = [&](Token token) { return vocabulary.bytes(token); };
  std::ranges::stable_sort(sorted_, {}, spelling);
  sorted_.erase(std::ranges::unique(sorted_, {}, spelling).begin(), sorted_.end());
}

Token WholeTokens::longest_prefix(std::string_view text, std::size_t trusted_bytes) const {
  Token longest = no_token;
  // All the candidates share the first `at` bytes of the text, and are longer than that.
  std::span<const Token> candidates = sorted_;
  for (std::size_t at = 0; at < text.size() && !candidates.empty(); ++at) {
    const auto next_byte = [&](Token token) { return static_cast<unsigned char>(vocabulary_.bytes(token)[at]); };
    candidates = std::ranges::equal_range(candidates, static_cast<unsigned char>(text[at]), {}, next_byte);
    if (candidates.empty() || vocabulary_.bytes(candidates.front()).size() > at + 1) continue;
    if (at < trusted_bytes || vocabulary_.kind(candidates.front()) == Kind::added) longest = candidates.front();
    candidates = candidates.subspan(1);
  }
  return longest;
}

}  // namespace snug::text
