#include "grammar/automaton.h"

#include <algorithm>

#include "base/error.h"

namespace snug::grammar {
namespace {

using Kind = Node::Kind;

constexpr std::size_t max_words = 128 * 1024;
constexpr std::size_t bucket_count = 8192;
constexpr std::size_t max_work = 8'000'000;  // places visited, which is some tens of milliseconds
constexpr int max_settling_depth = 200;
constexpr std::uint32_t place_words = 3;
constexpr std::uint16_t none = 0xFFFF;

constexpr std::uint32_t outermost = 0;     // the root's frame
constexpr std::uint32_t fresh = 1U << 31;  // with the index of a call

std::uint32_t hash_of(Place place, std::uint32_t hash = 0) {
  const std::uint64_t bits = (std::uint64_t{place.node + hash} << 32 | place.frame) + place.count * 0x85ebca6bULL;
  return (bits * 0x9e3779b97f4a7c15U) >> 32;
}

std::size_t bucket_of(std::span<const Place> places) {
  std::uint32_t hash = 0;
  for (const Place place : places) hash = hash_of(place, hash);
  return hash % bucket_count;
}

[[noreturn]] void refuse_as_ambiguous() {
  fail(Failure::usage, "the grammar is too ambiguous: it has too many ways to read the answer so far");
}

}  // namespace

Workspace::Workspace() : slots_(2 * max_places, none), call_at_(max_nodes) {
  static_assert(max_places * (sizeof(Visit) + sizeof(Call) + sizeof(Place) + 6) + 2 * max_nodes <= size);
  visits_.reserve(max_places);
  calls_.reserve(max_places);
  unfilled_.reserve(max_places);
  places_.reserve(max_places);
}

Automaton::Automaton(Workspace& workspace) : workspace_(&workspace), buckets_(bucket_count), path_(max_depth + 1) {
  static_assert(sizeof(std::uint32_t) * (max_words + bucket_count + max_depth + 1) <= size);
  words_.reserve(max_words);
}

// The state that the seeded places lead to without a byte. Seeding is done again once room has been made, since that
// moves the frames.
template <typename Seed>
std::uint32_t Automaton::reach(std::size_t depth, const Seed& seed) {
  Workspace& work = *workspace_;
  for (bool collected = false;; collected = true) {
    for (const Workspace::Visit& visit : work.visits_) work.slots_[visit.slot] = none;
    work.visits_.clear();
    work.calls_.clear();
    seed();
    for (std::size_t i = 0; i < work.visits_.size(); ++i) follow(i);
    const std::size_t most = place_words * work.visits_.size() + header * (work.calls_.size() + 1) + grammar_->columns;
    // With less than a quarter free, collecting would never end.
    if (words_.size() + (collected ? std::max(most, max_words / 4) : most) <= max_words) return store_state();
    if (collected) fail(Failure::usage, "the answer is nested too deeply in its grammar, or the grammar too ambiguous");
    collect(depth);
  }
}

void Automaton::start(const Grammar& grammar) {
  grammar_ = &grammar;
  words_.assign(first_offset, 0);
  std::ranges::fill(buckets_, 0);
  work_ = 0;
  path_[0] = reach(0, [&] { visit({grammar.root, outermost}); });
  if (path_[0] == dead) fail(Failure::usage, "the grammar allows no text at all");
}

std::uint32_t Automaton::explore(std::size_t depth, std::uint8_t byte) {
  const std::uint32_t next = reach(depth, [&] {
    work_ += places(path_[depth]).size() / 8;
    for (const Place place : places(path_[depth])) {
      const Node& node = grammar_->nodes[place.node];
      if (node.kind == Kind::bytes && grammar_->byte_sets[node.argument][byte]) visit({node.next, place.frame});
    }
  });
  return words_[path_[depth] + header + grammar_->column_of[byte]] = next;
}

void Automaton::advance(std::size_t depth, std::optional<Token> named, bool has_text) {
  const std::uint32_t next = !named ? path_[depth] : reach(depth, [&] {
    for (const Place place : places(path_[0])) {
      if (matches(place, *named, has_text)) visit({grammar_->nodes[place.node].next, place.frame});
    }
    if (depth == 0) return;
    for (const Place place : places(path_[depth])) visit(place);
  });
  if (next == dead) fail(Failure::usage, "the grammar allows nothing after the answer so far");
  path_[0] = next;
}

bool Automaton::may_end() const { return places(path_[0]).front().node == finish_node; }

// A negated terminal stands for text, so it lets no control token in.
bool Automaton::matches(Place place, Token token, bool has_text) const {
  const Node& node = grammar_->nodes[place.node];
  if (node.kind != Kind::tokens) return false;
  const TokenSet& set = grammar_->token_sets[node.argument];
  const auto after = std::ranges::upper_bound(set.ranges, token, {}, &std::pair<Token, Token>::first);
  const bool listed = after != set.ranges.begin() && token <= std::prev(after)->second;
  return set.negated ? has_text && !listed : listed;
}

bool Automaton::names(Token token, bool has_text) {
  if (!expects_tokens()) return false;
  const std::span<const Place> all = places(path_[0]);
  work_ += all.size() / 8;
  if (work_ > max_work) refuse_as_ambiguous();
  return std::ranges::any_of(all, [&](Place place) { return matches(place, token, has_text); });
}

void Automaton::visit(Place place) {
  Workspace& work = *workspace_;
  if (++work_ > max_work) refuse_as_ambiguous();
  std::size_t slot = hash_of(place) % (2 * Workspace::max_places);
  for (; work.slots_[slot] != none; slot = (slot + 1) % (2 * Workspace::max_places)) {
    if (work.visits_[work.slots_[slot]].place == place) return;
  }
  if (work.visits_.size() == Workspace::max_places) refuse_as_ambiguous();
  work.slots_[slot] = work.visits_.size();
  work.visits_.push_back({place, static_cast<std::uint16_t>(slot)});
}

void Automaton::follow(std::size_t index) {
  Workspace& work = *workspace_;
  const Place place = work.visits_[index].place;
  const Node& node = grammar_->nodes[place.node];
  if (node.kind == Kind::fork) {
    visit({node.next, place.frame});
    visit({node.argument, place.frame});
  } else if (node.kind == Kind::call && node.next == finish_node) {
    visit({node.argument, place.frame});  // a last call needs no frame, so a rule can loop by it for ever
  } else if (node.kind == Kind::call) {
    call(node.argument, index);
  } else if (node.kind == Kind::repeat) {
    const Repeat& repeat = grammar_->repeats[node.argument];
    if (place.count >= repeat.least) visit({node.next, place.frame});
    if (place.count < repeat.most) call(repeat.body, index);
  } else if (node.kind == Kind::finish && (place.frame & fresh) != 0) {
    Workspace::Call& called = work.calls_[place.frame & ~fresh];
    called.returned = true;
    for (std::size_t i = called.first_caller; i != none; i = work.visits_[i].next_caller) return_at_once(i);
  } else if (node.kind == Kind::finish && place.frame != outermost) {
    for (const Place after : places(place.frame)) visit(after);
  }
}

// All who call a rule in one step share its frame, which is also what ends left recursion.
void Automaton::call(std::uint32_t entry, std::size_t caller) {
  Workspace& work = *workspace_;
  std::uint16_t& index = work.call_at_[entry];
  if (index >= work.calls_.size() || work.calls_[index].entry != entry) {
    index = work.calls_.size();
    work.calls_.push_back({.entry = entry, .first_caller = none});
    visit({entry, fresh | index});
  }
  Workspace::Call& called = work.calls_[index];
  work.visits_[caller].next_caller = std::exchange(called.first_caller, caller);
  ++called.callers;
  if (called.returned) return_at_once(caller);
}

// A body that matches nothing can do so any number of times, so a repeat need not count those.
void Automaton::return_at_once(std::size_t caller) {
  const Place place = workspace_->visits_[caller].place;
  visit({grammar_->nodes[place.node].next, place.frame});
}

Place Automaton::after_call(std::size_t caller) const {
  const Place place = workspace_->visits_[caller].place;
  const Node& node = grammar_->nodes[place.node];
  if (node.kind == Kind::call) return {node.next, place.frame};
  const Repeat& repeat = grammar_->repeats[node.argument];
  return {place.node, place.frame, std::min(place.count + 1, repeat.most == unbounded ? repeat.least : repeat.most)};
}

std::uint32_t Automaton::store_state() {
  Workspace& work = *workspace_;
  work.places_.clear();
  work.unfilled_.clear();
  std::uint32_t flags = is_state;
  for (const Workspace::Visit& visit : work.visits_) {
    const Kind kind = grammar_->nodes[visit.place.node].kind;
    if (kind == Kind::tokens) flags |= has_tokens;
    if (kind != Kind::bytes && kind != Kind::tokens && visit.place != Place{finish_node, outermost}) continue;
    const std::uint32_t frame = settle(visit.place.frame, 0);
    work.places_.push_back({visit.place.node, frame});
  }
  while (!work.unfilled_.empty()) {
    const Workspace::Call& called = work.calls_[work.unfilled_.back()];
    work.unfilled_.pop_back();
    std::size_t caller = called.first_caller;
    for (Place& place : places(called.frame)) {
      place = after_call(caller);
      place.frame = settle(place.frame, 0);
      caller = work.visits_[caller].next_caller;
    }
  }
  return work.places_.empty() ? dead : intern(0, flags);
}

// Stores a fresh frame. One that leads back to itself cannot be looked up by its content: it gets new room at once,
// which is filled last.
std::uint32_t Automaton::settle(std::uint32_t frame, int depth) {
  if ((frame & fresh) == 0) return frame;
  Workspace& work = *workspace_;
  Workspace::Call& called = work.calls_[frame & ~fresh];
  if (called.frame != 0) return called.frame;
  if (called.settling || depth == max_settling_depth) {
    work.unfilled_.push_back(frame & ~fresh);
    return called.frame = allocate(called.callers, 0);
  }
  called.settling = true;
  const std::size_t first = work.places_.size();
  for (std::size_t i = called.first_caller; i != none; i = work.visits_[i].next_caller) {
    Place place = after_call(i);
    place.frame = settle(place.frame, depth + 1);
    work.places_.push_back(place);
  }
  if (called.frame == 0) called.frame = intern(first, 0);
  work.places_.resize(first);
  return called.frame;
}

std::uint32_t Automaton::allocate(std::size_t count, std::uint32_t flags) {
  const auto set = static_cast<std::uint32_t>(words_.size());
  words_.insert(words_.end(), {static_cast<std::uint32_t>(count), 0, flags});
  words_.resize(end_of(set));
  return set;
}

// The set of the workspace's places from this one on.
std::uint32_t Automaton::intern(std::size_t first_place, std::uint32_t flags) {
  std::span<Place> wanted = std::span(workspace_->places_).subspan(first_place);
  std::ranges::sort(wanted);
  wanted = wanted.first(wanted.size() - std::ranges::unique(wanted).size());
  std::uint32_t& bucket = buckets_[bucket_of(wanted)];
  for (std::uint32_t set = bucket; set != 0; set = words_[set + link_word]) {
    if (((words_[set + flags_word] ^ flags) & is_state) == 0 && std::ranges::equal(places(set), wanted)) return set;
  }
  const std::uint32_t set = allocate(wanted.size(), flags);
  std::ranges::copy(wanted, places(set).begin());
  words_[set + link_word] = std::exchange(bucket, set);
  return set;
}

std::uint32_t Automaton::places_offset(std::uint32_t set) const {
  return set + header + ((words_[set + flags_word] & is_state) != 0 ? grammar_->columns : 0);
}

std::uint32_t Automaton::end_of(std::uint32_t set) const {
  return places_offset(set) + place_words * words_[set + size_word];
}

std::span<Place> Automaton::places(std::uint32_t set) {
  return {reinterpret_cast<Place*>(words_.data() + places_offset(set)), words_[set + size_word]};
}

std::span<const Place> Automaton::places(std::uint32_t set) const {
  return {reinterpret_cast<const Place*>(words_.data() + places_offset(set)), words_[set + size_word]};
}

// Keeps only the path and its frames. They slide down in order, so that sorted places stay sorted.
void Automaton::collect(std::size_t depth) {
  work_ += words_.size() / 16;
  std::uint32_t unseen = 0;  // a list through the link words
  const auto keep = [&](std::uint32_t set) {
    if (set == outermost || (words_[set + flags_word] & is_live) != 0) return;
    words_[set + flags_word] |= is_live;
    words_[set + link_word] = std::exchange(unseen, set);
  };
  const std::span path = std::span(path_).first(depth + 1);
  for (const std::uint32_t state : path) keep(state);
  while (unseen != 0) {
    for (const Place place : places(std::exchange(unseen, words_[unseen + link_word]))) keep(place.frame);
  }

  const auto for_each_live = [&](const auto& action) {
    for (std::uint32_t set = first_offset, end = 0; set < words_.size(); set = end) {
      end = end_of(set);
      if ((words_[set + flags_word] & is_live) != 0) action(set, end);
    }
  };
  std::uint32_t used = first_offset;
  for_each_live([&](std::uint32_t set, std::uint32_t end) {
    words_[set + link_word] = used;
    used += end - set;
  });
  const auto moved = [&](std::uint32_t set) { return set == outermost ? set : words_[set + link_word]; };
  for_each_live([&](std::uint32_t set, std::uint32_t /*end*/) {
    for (Place& place : places(set)) place.frame = moved(place.frame);
  });
  for (std::uint32_t& state : path) state = moved(state);

  std::ranges::fill(buckets_, 0);
  for_each_live([&](std::uint32_t set, std::uint32_t end) {
    const std::uint32_t to = moved(set);
    std::fill(words_.begin() + set + header, words_.begin() + places_offset(set), unknown);
    if (to != set) std::copy(words_.begin() + set, words_.begin() + end, words_.begin() + to);
    words_[to + flags_word] &= ~is_live;
    words_[to + link_word] = std::exchange(buckets_[bucket_of(places(to))], to);
  });
  words_.resize(used);
}

}  // namespace snug::grammar
