#include "engine/text_lookup.h"

#include <algorithm>
#include <cstdlib>

namespace snug::engine {
namespace {

using Match = TextLookup::Match;

constexpr int shortest_copy = 6;     // a match of this length makes a place the one being copied
constexpr int shortest_resumed = 3;  // and near that place, one of this length
constexpr int copy_lead = 2;         // a match elsewhere must be longer by more than this
constexpr int most_repeated = 4;     // how far before the place of an edit the copy is looked for
constexpr int most_deleted = 32;     // and how far after it
constexpr int most_inserted = 64;    // after so many other tokens, the copy is over

int match_length(std::span<const Token> text, int next) {
  const int most = std::min(next, TextLookup::longest_match);
  int length = 0;
  while (length < most && text[next - 1 - length] == text[text.size() - 1 - length]) ++length;
  return length;
}

// The latest of the longest matches, if they have at least `least` tokens.
std::optional<Match> longest(std::span<const Token> text, int least) {
  const int size = static_cast<int>(text.size());
  std::optional<Match> best;
  for (int next = size - 1; next >= least && least <= TextLookup::longest_match; --next) {
    // Trying both ends first keeps a text of near misses fast.
    if (text[next - 1] != text.back() || text[next - least] != text[size - least]) continue;
    if (const int length = match_length(text, next); length >= least) {
      best = {next, length};
      least = length + 1;
    }
  }
  return best;
}

}  // namespace

std::optional<Match> TextLookup::near_the_copy(std::span<const Token> text) const {
  const int size = static_cast<int>(text.size());
  const int inserted = size - to_;
  if (to_ == 0 || inserted > most_inserted) return std::nullopt;
  if (inserted == 0) return Match{from_, match_length(text, from_), true};

  std::optional<Match> best;
  if (inserted == 1) best = {from_ + 1, 0, true};  // most often, one token has taken another's place
  const auto merit = [&](const Match& match) { return std::pair(match.length, -std::abs(match.next - from_ - 1)); };
  for (int next = std::max(from_ - most_repeated, 1); next <= std::min(from_ + most_deleted, size - 1); ++next) {
    const Match match{next, match_length(text, next), true};
    if (match.length > 0 && (!best || merit(match) > merit(*best))) best = match;
  }
  return best;
}

std::optional<Match> TextLookup::find(std::span<const Token> text) {
  const int size = static_cast<int>(text.size());
  for (; to_ > 0 && to_ < size && text[from_] == text[to_]; ++to_) ++from_;

  std::optional<Match> match = near_the_copy(text);
  if (const auto other = longest(text, match ? match->length + copy_lead + 1 : 1)) match = other;
  if (match && match->length >= (match->copied ? shortest_resumed : shortest_copy)) {
    from_ = match->next;
    to_ = size;
  }
  return match;
}

}  // namespace snug::engine
