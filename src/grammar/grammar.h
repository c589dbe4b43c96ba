// A grammar as a network of nodes that read bytes, and the reading of GBNF into one.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/token.h"

namespace snug::grammar {

inline constexpr std::size_t max_gbnf_bytes = MiB;
inline constexpr std::size_t max_nodes = 131'072;
inline constexpr int max_brackets = 200;  // inside one another
inline constexpr std::uint32_t max_count = 1'000'000'000;
inline constexpr std::uint32_t unbounded = std::numeric_limits<std::uint32_t>::max();

struct Node {
  enum class Kind : std::uint8_t {
    finish,  // returns from a rule
    empty,   // only while reading: no finished grammar leads to one
    bytes,   // `argument` indexes `byte_sets`
    tokens,  // `token_sets`
    repeat,  // `repeats`
    fork,    // `argument` is the other way on
    call,    // `argument` is the rule's first node
  };

  Kind kind = Kind::finish;
  std::uint32_t next = 0;
  std::uint32_t argument = 0;
};

inline constexpr std::uint32_t finish_node = 0;  // all rules share it

// Counted while matching, so a large count costs no more than a small one.
struct Repeat {
  std::uint32_t body = 0;
  std::uint32_t least = 0;
  std::uint32_t most = 0;
};

struct TokenSet {
  std::vector<std::pair<Token, Token>> ranges;  // first and last, and both in rising order
  bool negated = false;
};

struct Grammar {
  std::vector<Node> nodes;
  std::uint32_t root = 0;
  std::vector<std::bitset<256>> byte_sets;
  std::vector<TokenSet> token_sets;
  std::vector<Repeat> repeats;
  std::array<std::uint8_t, 256> column_of{};  // bytes that no set tells apart share a column
  std::uint32_t columns = 1;

  Bytes size() const;
};

// A model's tokens. By default any number or spelling passes.
struct TokenNames {
  Token count = std::numeric_limits<Token>::max();
  std::function<std::optional<Token>(std::string_view)> find = [](std::string_view) { return Token{0}; };
};

// Throws Failure::usage with the line and the cause. `name_offsets` is told where each rule's name stands.
Grammar parse(std::string_view gbnf, const TokenNames& tokens = {}, std::vector<std::size_t>* name_offsets = nullptr);

}  // namespace snug::grammar
