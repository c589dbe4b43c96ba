// Says which of a model's tokens a grammar allows next.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automaton.h"
#include "text/vocabulary.h"

namespace snug::grammar {

// The tokens' bytes in sorted order, which can be walked as a tree.
class Lexicon {
 public:
  explicit Lexicon(const text::Vocabulary& vocabulary);

  // Empty for a control token, and for one beyond the vocabulary.
  std::string_view text(Token token) const;

  TokenNames names() const;  // refers to this
  Token count() const { return static_cast<Token>(ranks_.size()); }
  Bytes size() const;

 private:
  friend class Matcher;

  struct Entry {
    std::uint32_t offset = 0;
    Token token = 0;
    std::uint32_t next_branch = 0;  // the first later entry that shares less
    std::uint16_t size = 0;
    std::uint16_t shared : 15 = 0;  // bytes in common with the entry before
    std::uint16_t shown : 1 = 0;
  };

  std::string_view bytes(const Entry& entry) const { return {bytes_.data() + entry.offset, entry.size}; }

  std::string bytes_;
  std::vector<Entry> entries_;
  std::vector<std::uint32_t> ranks_;
};

// Follows one answer. What it allows depends only on the grammar and the tokens accepted, and is always UTF-8.
// It allocates nothing after construction. Functions throw Failure::usage when the grammar is past a limit.
class Matcher {
 public:
  Matcher(const Lexicon& lexicon, Workspace& workspace);

  // The grammar must last while it is followed.
  void start(const Grammar& grammar);

  bool allows(Token token);
  bool names(Token token) { return unfinished_.empty() && automaton_.names(token, false); }  // in a terminal
  bool may_end() const { return automaton_.may_end() && unfinished_.empty(); }

  // Sets the bit of each token that `allows` would pass, and clears the others. With `only_if_few` it returns false
  // where asking about the likeliest tokens is quicker, and then the mask means nothing.
  bool list(std::span<std::uint64_t> mask, bool only_if_few);

  // Throws if the token is not allowed.
  void accept(Token token);

 private:
  bool reads(std::string_view bytes);
  bool stays_valid(std::string_view bytes);

  const Lexicon* lexicon_;
  Automaton automaton_;
  // Byte terminals spell only whole characters, but token terminals can split one. These serve grammars with such.
  bool has_token_terminals_ = false;
  std::string unfinished_;
  std::string joined_;
};

}  // namespace snug::grammar
