// A model's tokens: their bytes and their roles, in flat tables.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "gguf/metadata.h"

namespace snug::text {

inline constexpr Token no_token = -1;
inline constexpr int token_bits = 21;
inline constexpr std::size_t max_tokens = std::size_t{1} << token_bits;
inline constexpr std::size_t max_token_bytes = 4096;

enum class Scheme { sentence_piece, byte_pairs, word_piece, unigram };

enum class Kind : std::uint8_t {
  normal,    // reached by merging
  byte,      // stands in for part of a character that has no token
  added,     // matched whole, in any text
  control,   // matched whole, in trusted text; never shown
  verbatim,  // no text leads to it, but it is shown
  unused,    // no text leads to it, and it is never shown
};

class Vocabulary {
 public:
  explicit Vocabulary(const gguf::Metadata& metadata);

  Scheme scheme() const { return scheme_; }
  Token size() const { return static_cast<Token>(kinds_.size()); }

  Kind kind(Token token) const { return kinds_[token]; }
  std::string_view bytes(Token token) const {
    return {bytes_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
  }

  // The normal token with these bytes, or `no_token`. Merging can so never make a control token.
  Token find(std::string_view text) const;

  // As `find` for each text, but faster for a hundred or so, since their cache misses overlap.
  std::vector<Token> find_each(std::span<const std::string_view> texts) const;

  std::size_t longest_bytes() const { return longest_bytes_; }  // of a normal token

  std::optional<Token> bos() const { return bos_; }
  std::optional<Token> eos() const { return eos_; }
  std::optional<Token> separator() const { return separator_; }
  std::optional<Token> unknown() const { return unknown_; }
  std::span<const Token> end_tokens() const { return end_tokens_; }

 private:
  struct Slot {
    std::uint32_t token : token_bits;
    std::uint32_t tag : 32 - token_bits;  // part of the hash, which spares most looks at the bytes; 0 when empty
  };

  void read_roles(const gguf::Metadata& metadata, std::span<const std::string_view> spellings);
  void store_bytes(std::span<const std::string_view> spellings);
  Kind append_bytes(std::string_view spelling, Kind kind);
  void build_index();
  Token find(std::string_view text, std::uint32_t hash) const;
  std::size_t home_of(std::uint32_t hash) const { return (std::uint64_t{hash} * slots_.size()) >> 32; }
  std::size_t slot_of(std::string_view text, std::uint32_t hash) const;

  Scheme scheme_;
  std::vector<Kind> kinds_;
  std::string bytes_;
  std::vector<std::uint32_t> offsets_;
  std::vector<Slot> slots_;  // an open hash table of the normal tokens
  std::size_t longest_bytes_ = 0;
  std::optional<Token> bos_;
  std::optional<Token> eos_;
  std::optional<Token> separator_;
  std::optional<Token> unknown_;
  std::vector<Token> end_tokens_;
};

// One for each token.
std::vector<float> read_scores(const gguf::Metadata& metadata, std::size_t count);

}  // namespace snug::text
