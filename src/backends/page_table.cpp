#include "backends/page_table.h"

#include <utility>

#include "base/bytes.h"

namespace snug::backends {

void Pages::release(int sequence, int index) {
  const int page = std::exchange(pages_[sequence][index], gone);
  if (page == gone || --holders_[page] > 0) return;
  --in_use_;
  forget_free_end();
}

void Pages::resize(int sequence, int pages) {
  std::vector<int>& own = pages_[sequence];
  for (; std::ssize(own) > pages; own.pop_back()) release(sequence, static_cast<int>(own.size()) - 1);
  for (int page = 0; std::ssize(own) < pages; ++page) {
    if (page == end()) holders_.push_back(0);
    if (holders_[page] > 0) continue;
    own.push_back(page);
    holders_[page] = 1;
    ++in_use_;
  }
}

void Pages::share(int sequence, int donor, int pages) {
  std::vector<int>& own = pages_[sequence];
  own.resize(std::max<std::size_t>(own.size(), pages), gone);
  for (int index = 0; index < pages; ++index) {
    if (own[index] != gone || pages_[donor][index] == gone) continue;
    own[index] = pages_[donor][index];
    ++holders_[own[index]];
  }
}

Pages::Move Pages::lower_last_page() {
  const Move move{end() - 1, static_cast<int>(std::ranges::find(holders_, 0) - holders_.begin())};
  for (std::vector<int>& own : pages_) std::ranges::replace(own, move.from, move.to);
  std::swap(holders_[move.to], holders_[move.from]);
  forget_free_end();
  return move;
}

void Pages::forget_free_end() {
  while (!holders_.empty() && holders_.back() == 0) holders_.pop_back();
}

// The mark's own page, the one before, and a window before that.
int WindowPages::pages_for_mark(int window) { return pages_for(window) + 2; }

void WindowPages::slide() {
  const auto first_kept = [&](int mark) { return mark / page_tokens + 1 - pages_for_mark(window_); };
  for (int sequence = 0; sequence < sequences(); ++sequence) {
    const Marks& marks = marks_[sequence];
    const int end = std::min(first_kept(marks.settled), static_cast<int>(pages(sequence).size()));
    for (int index = 0; index < end; ++index) {
      const auto keeps = [&](int mark) { return index >= first_kept(mark) && index * page_tokens < mark; };
      if (!keeps(marks.prompt_end) && !keeps(marks.fork)) release(sequence, index);
    }
  }
}

int WindowPages::resumable(int sequence, int tokens) const {
  if (window_ == 0) return tokens;
  for (int index = pages_for(tokens); index-- > std::max(tokens - window_, 0) / page_tokens;) {
    if (pages(sequence)[index] == gone) tokens = index * page_tokens;
  }
  return tokens;
}

void PageTable::resize(int sequence, int pages) {
  Pages::resize(sequence, pages);
  if (window.window() > 0) window.resize(sequence, pages);
}

void PageTable::share(int sequence, int donor, int pages) {
  Pages::share(sequence, donor, pages);
  if (window.window() > 0) window.share(sequence, donor, pages);
}

int PageTable::pages_shared(int sequence, int other) const {
  const std::span<const int> own = pages(sequence);
  return static_cast<int>(std::ranges::mismatch(own, pages(other)).in1 - own.begin());
}

int PageTable::own_from(int sequence) const {
  const std::span<const int> own = pages(sequence);
  return static_cast<int>(std::ranges::partition_point(own, [&](int page) { return holders(page) > 1; }) - own.begin());
}

}  // namespace snug::backends
