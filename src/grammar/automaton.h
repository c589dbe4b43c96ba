// Follows a grammar byte by byte. It is a deterministic automaton that is built as far as it is used.
//
// A state is the set of places where the grammar may be. Each place has a frame: the set of places to go on from when
// its rule ends. Equal sets are stored once, so ambiguous ways merge, and a text that stays within one string or
// list keeps meeting the same few states, whose steps are then one look into a table.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "grammar/grammar.h"

namespace snug::grammar {

struct Place {
  std::uint32_t node = 0;
  std::uint32_t frame = 0;
  std::uint32_t count = 0;  // at a repeat, how often its body has matched

  auto operator<=>(const Place&) const = default;
};

// Room for working out one step. Automata on one thread share it.
class Workspace {
 public:
  static constexpr std::size_t max_places = 16'384;
  static constexpr Bytes size = MiB + 64 * KiB;

  Workspace();

 private:
  friend class Automaton;

  struct Visit {
    Place place;
    std::uint16_t slot = 0;
    std::uint16_t next_caller = 0;
  };

  // A rule that begins in this step, whose frame is not complete yet.
  struct Call {
    std::uint32_t entry = 0;
    std::uint32_t frame = 0;
    std::uint16_t first_caller = 0;
    std::uint16_t callers = 0;
    bool returned = false;
    bool settling = false;
  };

  std::vector<Visit> visits_;
  std::vector<std::uint16_t> slots_;  // an open hash table of the visits
  std::vector<Call> calls_;
  std::vector<std::uint16_t> call_at_;  // by node; stale unless that call agrees
  std::vector<std::uint16_t> unfilled_;
  std::vector<Place> places_;
};

// It keeps a path of states: at depth 0 the text so far, and after it those of the bytes being tried.
// It allocates nothing after construction. Steps throw Failure::usage when the grammar is past a limit.
class Automaton {
 public:
  static constexpr Bytes size = 576 * KiB;
  static constexpr std::size_t max_depth = 4096;

  explicit Automaton(Workspace& workspace);

  // The grammar must last while it is followed.
  void start(const Grammar& grammar);

  // Whether the byte can follow the state at this depth. If so, its state is now at the next depth.
  bool step(std::size_t depth, std::uint8_t byte) {
    std::uint32_t next = words_[path_[depth] + header + grammar_->column_of[byte]];
    if (next == unknown) next = explore(depth, byte);
    path_[depth + 1] = next;
    return next != dead;
  }

  // Moves on by a token whose bytes have led to `depth`, which is 0 if they have not, or that a terminal names.
  void advance(std::size_t depth, std::optional<Token> named, bool has_text);

  // These are about the text so far.
  bool may_end() const;
  bool expects_tokens() const { return (words_[path_[0] + flags_word] & has_tokens) != 0; }
  bool names(Token token, bool has_text);  // whether a token terminal takes it

  // The user's own note on that state, which lasts as long as the state does.
  bool marked() const { return (words_[path_[0] + flags_word] & user_mark) != 0; }
  void mark() { words_[path_[0] + flags_word] |= user_mark; }

  // Work is limited between two calls of this.
  void renew_patience() { work_ = 0; }

 private:
  // A state or a frame is an offset into `words_`: a header, for a state one word a column, and then the places.
  enum : std::uint32_t { size_word, link_word, flags_word, header };
  enum : std::uint32_t { is_state = 1, has_tokens = 2, user_mark = 4, is_live = 8 };
  enum : std::uint32_t { unknown, dead, first_offset };

  std::uint32_t explore(std::size_t depth, std::uint8_t byte);
  template <typename Seed>
  std::uint32_t reach(std::size_t depth, const Seed& seed);
  void visit(Place place);
  void follow(std::size_t index);
  void call(std::uint32_t entry, std::size_t caller);
  void return_at_once(std::size_t caller);
  Place after_call(std::size_t caller) const;
  bool matches(Place place, Token token, bool has_text) const;

  std::uint32_t store_state();
  std::uint32_t settle(std::uint32_t frame, int depth);
  std::uint32_t allocate(std::size_t count, std::uint32_t flags);
  std::uint32_t intern(std::size_t first_place, std::uint32_t flags);
  std::span<Place> places(std::uint32_t set);
  std::span<const Place> places(std::uint32_t set) const;
  std::uint32_t places_offset(std::uint32_t set) const;
  std::uint32_t end_of(std::uint32_t set) const;
  void collect(std::size_t depth);

  Workspace* workspace_;
  const Grammar* grammar_ = nullptr;
  std::vector<std::uint32_t> words_;
  std::vector<std::uint32_t> buckets_;
  std::vector<std::uint32_t> path_;
  std::size_t work_ = 0;
};

}  // namespace snug::grammar
