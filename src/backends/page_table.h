// Which pages of the KV cache belong to which sequence. A page holds `page_tokens` tokens, in every layer of its pool.
// Sequences that start alike share their full pages.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "backends/page_tokens.h"
#include "backends/state_table.h"
#include "base/bytes.h"

namespace snug::backends {

constexpr int pages_for(int tokens) { return divide_up(tokens, page_tokens); }

// The layers that see all tokens have one pool of pages, and those with a sliding window another.
enum class Pool { full, window };
inline constexpr std::array pools = {Pool::full, Pool::window};

inline Pool pool_for(int window) { return window > 0 ? Pool::window : Pool::full; }

// The positions from which a sequence's cache must be able to go on. 0 stands for none.
struct Marks {
  int settled = 0;     // no token before it is computed again for the running request
  int prompt_end = 0;  // where the next turn leaves this one, if its template drops the reasoning
  int fork = 0;        // where the prompt left what was cached: a system prompt's end, or the last turn's start
};

// One pool.
class Pages {
 public:
  static constexpr int gone = -1;  // in place of a page that the window has left behind

  explicit Pages(int sequences) : pages_(static_cast<std::size_t>(sequences)) {}

  // Takes the lowest free pages, so `end()` never exceeds the most that were in use at once.
  void resize(int sequence, int pages);

  // Gives a sequence the first pages of another, wherever it has none. It must have no others than those pages' equals.
  void share(int sequence, int donor, int pages);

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

  int holders(int page) const { return page < end() ? holders_[page] : 0; }
  bool in_use(int page) const { return holders(page) > 0; }
  int in_use() const { return in_use_; }
  int end() const { return static_cast<int>(holders_.size()); }  // one past the highest page in use

  // What `end()` will be once this many more are taken.
  int end_after(int more) const { return std::max(end(), in_use_ + more); }

 protected:
  void release(int sequence, int index);

 private:
  void forget_free_end();

  std::vector<std::vector<int>> pages_;
  std::vector<int> holders_;  // by id
  int in_use_ = 0;
};

// The pool of the layers with a window. A sequence keeps only the pages that it needs to go on from one of its marks,
// or from up to a page before one. Until it is marked, it keeps all.
class WindowPages : public Pages {
 public:
  WindowPages(int sequences, int window)
      : Pages(sequences), window_(window), marks_(static_cast<std::size_t>(sequences)) {}

  // The most that one mark keeps.
  static int pages_for_mark(int window);

  int window() const { return window_; }  // 0 for a model without one, which takes no page here

  void mark(int sequence, const Marks& marks) { marks_[sequence] = marks; }
  const Marks& marks(int sequence) const { return marks_[sequence]; }
  void unsettle(int sequence, int tokens) { marks_[sequence].settled = std::min(marks_[sequence].settled, tokens); }

  // Releases the pages that no mark keeps.
  void slide();

  // The last position up to `tokens` before which the sequence has a whole window, and 0 at worst.
  int resumable(int sequence, int tokens) const;

 private:
  int window_;
  std::vector<Marks> marks_;
};

// The full pool, and beside it the window's and the recurrent layers' slots.
class PageTable : public Pages {
 public:
  explicit PageTable(int sequences, int window_tokens = 0)
      : Pages(sequences), window(sequences, window_tokens), states(sequences) {}

  const Pages& of(Pool pool) const { return pool == Pool::full ? static_cast<const Pages&>(*this) : window; }
  Pages& of(Pool pool) { return pool == Pool::full ? static_cast<Pages&>(*this) : window; }

  // In both pools.
  void resize(int sequence, int pages);
  void share(int sequence, int donor, int pages);

  int pages_shared(int sequence, int other) const;
  int own_from(int sequence) const;  // the first of its pages that no other sequence has

  WindowPages window;
  StateTable states;
};

}  // namespace snug::backends
