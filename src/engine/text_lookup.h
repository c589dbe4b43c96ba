// Guesses how a text goes on, from an earlier place where it ended the same way.
#pragma once

#include <optional>
#include <span>

#include "base/token.h"

namespace snug::engine {

// It has no index: a search reads four bytes for each token of the text, of which attention reads thousands, and there
// is none during a long copy.
class TextLookup {
 public:
  static constexpr int longest_match = 32;  // a longer one is no surer

  struct Match {
    int next = 0;         // the position of the token that is expected to come again
    int length = 0;       // how many tokens before it equal the text's last ones
    bool copied = false;  // it is at or near the place that was being copied
  };

  // Each call's text must start with that of the call before.
  std::optional<Match> find(std::span<const Token> text);

 private:
  std::optional<Match> near_the_copy(std::span<const Token> text) const;

  // The last copy got as far as taking the token at `from_` for the position `to_`. Both are 0 before the first.
  int from_ = 0;
  int to_ = 0;
};

}  // namespace snug::engine
