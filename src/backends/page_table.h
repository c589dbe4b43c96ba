// Which pages of the KV pool belong to which sequence. A page holds `page_tokens` tokens, in every layer.
// Sequences that start alike share their full pages.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace snug::backends {

inline constexpr int page_tokens = 64;

class PageTable {
 public:
  explicit PageTable(int sequences) : pages_(static_cast<std::size_t>(sequences)) {}

  // Takes the lowest free pages, so `end()` never exceeds the most that were in use at once.
  void resize(int sequence, int pages);

  // Gives a sequence the first pages of another, after those that they share already. It must have no others.
  void share(int sequence, int donor, int pages);
  int pages_shared(int sequence, int other) const;
  int own_from(int sequence) const;  // the first of its pages that no other sequence has

  struct Move {
    int from;
    int to;
  };

  // Gives the highest page in use the lowest free id, which must be under it. The caller then moves what it holds.
  Move lower_last_page();

  int sequences() const { return static_cast<int>(pages_.size()); }
  std::span<const int> pages(int sequence) const { return pages_[sequence]; }
  int cell(int sequence, int position) const {
    return pages_[sequence][position / page_tokens] * page_tokens + position % page_tokens;
  }

  bool in_use(int page) const { return holders_[page] > 0; }
  int in_use() const { return in_use_; }
  int end() const { return static_cast<int>(holders_.size()); }  // one past the highest page in use

  // What `end()` will be once this many more are taken.
  int end_after(int more) const { return std::max(end(), in_use_ + more); }

 private:
  void forget_free_end();

  std::vector<std::vector<int>> pages_;
  std::vector<int> holders_;  // by id
  int in_use_ = 0;
};

}  // namespace snug::backends
