// Finds added and control tokens, which are matched by their spelling before any merging.
#pragma once

#include <bitset>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace snug::text {

class WholeTokens {
 public:
  // `vocabulary` must outlive this.
  explicit WholeTokens(const Vocabulary& vocabulary);

  bool may_start_with(char byte) const { return first_bytes_[static_cast<unsigned char>(byte)]; }

  // The longest token that `text` starts with, or `no_token`. A control token must lie in the first `trusted_bytes`.
  Token longest_prefix(std::string_view text, std::size_t trusted_bytes) const;

 private:
  const Vocabulary& vocabulary_;
  std::vector<Token> sorted_;  // by spelling, each spelling once
  std::bitset<256> first_bytes_;
};

}  // namespace snug::text
