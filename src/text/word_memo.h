// Most words of a text have come before, and copying their tokens is far quicker than merging them again.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace snug::text {

// Keeps the latest word of each hash, in at most 384 KiB. It refers to the words and to `tokens`, which may only grow.
class WordMemo {
 public:
  WordMemo(std::size_t text_bytes, std::vector<Token>& tokens)
      : tokens_(tokens), slots_(std::bit_ceil(std::min(text_bytes / 8, most_slots))) {}

  // Appends the word's tokens. If it is new, `encode()` does that, and returns whether they are the same anywhere.
  template <typename Encode>
  void append(std::string_view word, const Encode& encode) {
    Slot& slot = slots_[std::hash<std::string_view>{}(word) & (slots_.size() - 1)];
    if (slot.word == word) {
      for (std::uint32_t at = slot.begin; at < slot.end; ++at) tokens_.push_back(tokens_[at]);
      return;
    }
    const auto begin = static_cast<std::uint32_t>(tokens_.size());
    if (encode()) slot = {word, begin, static_cast<std::uint32_t>(tokens_.size())};
  }

 private:
  static constexpr std::size_t most_slots = 16384;

  struct Slot {
    std::string_view word;
    std::uint32_t begin = 0;
    std::uint32_t end = 0;
  };

  std::vector<Token>& tokens_;
  std::vector<Slot> slots_;
};

}  // namespace snug::text
