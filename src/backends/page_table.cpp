#include "backends/page_table.h"

namespace snug::backends {

void PageTable::resize(int sequence, int pages) {
  std::vector<int>& own = pages_[sequence];
  for (; std::ssize(own) > pages; own.pop_back(), --in_use_) taken_[own.back()] = false;
  for (int page = 0; std::ssize(own) < pages; ++page) {
    if (page == end()) taken_.push_back(false);
    if (taken_[page]) continue;
    own.push_back(page);
    taken_[page] = true;
    ++in_use_;
  }
  while (!taken_.empty() && !taken_.back()) taken_.pop_back();
}

PageTable::Move PageTable::lower_last_page() {
  const Move move{end() - 1, static_cast<int>(std::find(taken_.begin(), taken_.end(), false) - taken_.begin())};
  for (std::vector<int>& own : pages_) std::ranges::replace(own, move.from, move.to);
  taken_[move.to] = true;
  taken_[move.from] = false;
  while (!taken_.back()) taken_.pop_back();
  return move;
}

}  // namespace snug::backends
