// Which experts deserve a place in memory: those used most, with older uses counting for less. Pure policy.
//
// Unlike LRU, it lets an expert in only if that has been used more than the one that would go. So a scan of rare
// experts pushes nothing out, and most misses are not copied.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace snug::cpu {

// Items are numbers. One can take only the place of another of its size.
class ExpertCache {
 public:
  static constexpr int half_life_tokens = 64;

  explicit ExpertCache(int items) : scores_(static_cast<std::size_t>(items)) {}

  // The places of one size come and go as a stack.
  void add_place(Bytes size, int item) { places_[size].items.push_back(item); }
  void remove_place(Bytes size) { places_[size].items.pop_back(); }

  void start_pass(int tokens);
  void note_use(int item, int tokens) { scores_[item] += use_ * static_cast<float>(tokens); }

  // Returns the item whose place this one has taken, if it deserves one.
  std::optional<int> admit(Bytes size, int item);

 private:
  struct Places {
    std::vector<int> items;
    std::size_t hand = 0;
  };

  std::vector<float> scores_;
  std::map<Bytes, Places> places_;
  float now_ = 1;  // rather than all scores fading, new uses count for more
  float use_ = 1;
};

}  // namespace snug::cpu
