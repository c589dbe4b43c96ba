#include "grammar/network.h"

#include <utility>

#include "base/error.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

std::bitset<256> byte_range(std::uint8_t first, std::uint8_t last) {
  return ~std::bitset<256>() >> (255 - (last - first)) << first;
}

}  // namespace

Piece Network::add(Node::Kind kind, std::uint32_t argument) {
  const auto index = static_cast<std::uint32_t>(grammar_.nodes.size());
  if (index == max_nodes) fail(Failure::usage, "the grammar is too large: the limit is {} parts", max_nodes);
  grammar_.nodes.push_back({kind, finish_node, argument});
  return {index, index};
}

Piece Network::sequence(std::optional<Piece> before, Piece after) {
  if (!before) return after;
  grammar_.nodes[before->last].next = after.first;
  return {before->first, after.last};
}

Piece Network::choice(const std::vector<Piece>& ways) {
  if (ways.size() == 1) return ways[0];
  const Piece end = add(Node::Kind::empty);
  Piece all = sequence(ways[0], end);
  for (std::size_t i = 1; i < ways.size(); ++i)
    all = sequence(add(Node::Kind::fork, sequence(ways[i], end).first), all);
  return all;
}

Piece Network::repeated(Piece body, std::uint32_t least, std::uint32_t most) {
  if (least == 0 && most == 1) return choice({body, add(Node::Kind::empty)});
  if (least <= 1 && most == unbounded) {
    const Piece loop = sequence(body, add(Node::Kind::fork, body.first));
    return {least == 0 ? loop.last : loop.first, loop.last};
  }
  grammar_.repeats.push_back({body.first, least, most});
  return add(Node::Kind::repeat, grammar_.repeats.size() - 1);
}

Piece Network::tokens(TokenSet set) {
  grammar_.token_sets.push_back(std::move(set));
  return add(Node::Kind::tokens, grammar_.token_sets.size() - 1);
}

Piece Network::spelled(Range range) {
  const std::string first = text::to_utf8(range.first);
  const std::string last = text::to_utf8(range.last);
  Piece piece = bytes(byte_range(first[0], last[0]));
  for (std::size_t i = 1; i < first.size(); ++i) piece = sequence(piece, bytes(byte_range(first[i], last[i])));
  return piece;
}

Piece Network::one_of(const Characters& characters) {
  if (const auto known = classes_.find(characters); known != classes_.end())
    return add(Node::Kind::call, known->second);
  std::bitset<256> ascii;
  std::vector<Piece> ways;
  for (const Range range : characters) {
    if (range.first < 0x80) ascii |= byte_range(range.first, std::min(range.last, U'\x7F'));
    if (range.last >= 0x80) spell({std::max(range.first, U'\x80'), range.last}, ways);
  }
  ways.push_back(bytes(ascii));
  if (ways.size() == 1) return ways[0];
  return add(Node::Kind::call, classes_[characters] = choice(ways).first);
}

Grammar Network::finish(std::uint32_t root) {
  for (Node& node : grammar_.nodes) {
    node.next = past_empty(node.next);
    if (node.kind == Node::Kind::fork || node.kind == Node::Kind::call) node.argument = past_empty(node.argument);
  }
  for (Repeat& repeat : grammar_.repeats) repeat.body = past_empty(repeat.body);
  grammar_.root = past_empty(root);
  for (const auto& set : grammar_.byte_sets) split_columns(set);
  grammar_.nodes.shrink_to_fit();
  return std::move(grammar_);
}

Piece Network::bytes(const std::bitset<256>& set) {
  const auto [known, added] = byte_sets_.try_emplace(set, grammar_.byte_sets.size());
  if (added) grammar_.byte_sets.push_back(set);
  return add(Node::Kind::bytes, known->second);
}

void Network::spell(Range range, std::vector<Piece>& ways) {
  const auto cut_after = [&](char32_t code) {
    spell({range.first, code}, ways);
    spell({code + 1, range.last}, ways);
  };
  for (const char32_t longest : {U'\x7FF', U'\xFFFF'}) {
    if (range.first <= longest && longest < range.last) return cut_after(longest);
  }
  for (const char32_t tail : {U'\x3F', U'\xFFF', U'\x3FFFF'}) {
    if ((range.first | tail) == (range.last | tail)) break;
    if ((range.first & tail) != 0) return cut_after(range.first | tail);
    if ((range.last & tail) != tail) return cut_after((range.last & ~tail) - 1);
  }
  ways.push_back(spelled(range));
}

std::uint32_t Network::past_empty(std::uint32_t index) {
  std::vector<Node>& nodes = grammar_.nodes;
  std::uint32_t end = index;
  while (nodes[end].kind == Node::Kind::empty) end = nodes[end].next;
  while (index != end) index = std::exchange(nodes[index].next, end);
  return end;
}

void Network::split_columns(const std::bitset<256>& set) {
  std::array<std::uint16_t, 512> numbers{};
  grammar_.columns = 0;
  for (std::size_t byte = 0; byte < 256; ++byte) {
    std::uint16_t& number = numbers[2 * grammar_.column_of[byte] + (set[byte] ? 1 : 0)];
    if (number == 0) number = ++grammar_.columns;
    grammar_.column_of[byte] = number - 1;
  }
}

}  // namespace snug::grammar
