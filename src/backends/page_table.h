// Which pages of the KV pool belong to which sequence. A page holds `page_tokens` tokens, in every layer.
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

  int in_use() const { return in_use_; }
  int end() const { return static_cast<int>(taken_.size()); }  // one past the highest page in use

  // What `end()` will be once this many more are taken.
  int end_after(int more) const { return std::max(end(), in_use_ + more); }

 private:
  std::vector<std::vector<int>> pages_;
  std::vector<bool> taken_;
  int in_use_ = 0;
};

}  // namespace snug::backends
