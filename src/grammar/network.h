// Puts a Grammar together from the pieces that the reader of GBNF meets.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "grammar/characters.h"
#include "grammar/grammar.h"

namespace snug::grammar {

// Nodes whose last one does not yet know what follows.
struct Piece {
  std::uint32_t first = 0;
  std::uint32_t last = 0;
};

class Network {
 public:
  Network() { add(Node::Kind::finish); }

  Piece add(Node::Kind kind, std::uint32_t argument = 0);
  Piece sequence(std::optional<Piece> before, Piece after);
  Piece choice(const std::vector<Piece>& ways);
  Piece repeated(Piece body, std::uint32_t least, std::uint32_t most);
  Piece tokens(TokenSet set);

  // The ends must agree up to one byte, and after it span all that can follow.
  Piece spelled(Range range);

  // A class beyond ASCII takes dozens of nodes, so it becomes a rule that all its uses share.
  Piece one_of(const Characters& characters);

  // A rule is an empty node until then, so that calls can come first.
  void define(std::uint32_t rule, Piece body) { grammar_.nodes[rule].next = body.first; }

  Grammar finish(std::uint32_t root);

 private:
  Piece bytes(const std::bitset<256>& set);

  // Cuts a range into such as `spelled` takes.
  void spell(Range range, std::vector<Piece>& ways);

  // Every loop passes a fork or a call, so this ends.
  std::uint32_t past_empty(std::uint32_t index);
  void split_columns(const std::bitset<256>& set);

  Grammar grammar_;
  std::unordered_map<std::bitset<256>, std::uint32_t> byte_sets_;
  std::map<Characters, std::uint32_t> classes_;
};

}  // namespace snug::grammar
