#include "backends/page_table.h"

#include <utility>

namespace snug::backends {

void PageTable::resize(int sequence, int pages) {
  std::vector<int>& own = pages_[sequence];
  for (; std::ssize(own) > pages; own.pop_back()) {
    if (--holders_[own.back()] == 0) --in_use_;
  }
  for (int page = 0; std::ssize(own) < pages; ++page) {
    if (page == end()) holders_.push_back(0);
    if (holders_[page] > 0) continue;
    own.push_back(page);
    holders_[page] = 1;
    ++in_use_;
  }
  forget_free_end();
}

void PageTable::share(int sequence, int donor, int pages) {
  std::vector<int>& own = pages_[sequence];
  while (std::ssize(own) < pages) {
    own.push_back(pages_[donor][own.size()]);
    ++holders_[own.back()];
  }
}

int PageTable::pages_shared(int sequence, int other) const {
  return static_cast<int>(std::ranges::mismatch(pages_[sequence], pages_[other]).in1 - pages_[sequence].begin());
}

int PageTable::own_from(int sequence) const {
  const std::vector<int>& own = pages_[sequence];
  return static_cast<int>(std::ranges::partition_point(own, [&](int page) { return holders_[page] > 1; }) -
                          own.begin());
}

PageTable::Move PageTable::lower_last_page() {
  const Move move{end() - 1, static_cast<int>(std::ranges::find(holders_, 0) - holders_.begin())};
  for (std::vector<int>& own : pages_) std::ranges::replace(own, move.from, move.to);
  std::swap(holders_[move.to], holders_[move.from]);
  forget_free_end();
  return move;
}

void PageTable::forget_free_end() {
  while (!holders_.empty() && holders_.back() == 0) holders_.pop_back();
}

}  // namespace snug::backends
