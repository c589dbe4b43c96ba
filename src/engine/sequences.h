// Who runs in the next pass: admits requests, shares the pool of KV pages among them, and keeps finished caches.
// A prompt's start is computed once, however many sequences have it.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "engine/devices.h"
#include "engine/job.h"

namespace snug::engine {

class Sequences {
 public:
  struct Hooks {
    std::function<bool()> free_spare;   // asked before any cache goes for lack of memory: whether it has freed any
    std::function<void()> rolled_back;  // before a cache takes other tokens in place of some that it had
    std::function<WholeShare(std::span<Sequence* const> running, std::span<int> wanted)> limit;  // as Images::limit
  };

  Sequences(Devices& devices, const plan::Plan& plan, Hooks hooks);

  std::span<const Sequence> all() const { return sequences_; }

  void enqueue(Job job) { waiting_.push_back(std::move(job)); }
  void cancel(RequestId id);
  bool has(RequestId id) const;
  bool idle() const { return running_.empty() && waiting_.empty(); }

  // The oldest job gets a share unless it waits for an image, or this throws Failure::memory. When pages are short,
  // idle caches go first, and then the youngest job's, to be computed again later.
  std::span<const Share> next_pass();

  // Sizes the pieces in which prompts are fed while others answer.
  void note_pass(int tokens, double seconds);

  // For how many of these tokens past the job's own there is room, with only such pages as nobody holds.
  int room_ahead(const Sequence& sequence, int tokens);

  // Gives back the pages past the cached tokens. A recurrent state that is past them takes some of those back with it.
  void trim(Sequence& sequence);

  // Ends the job and keeps its cache.
  void release(Sequence& sequence);

  // All idle ones but the latest: that conversation is likely to go on, and would cost far more than weights read
  // again.
  void drop_old_caches();
  void drop_idle_caches();  // the latest too

 private:
  int resumable(const Sequence& sequence, int tokens) const;
  int borrowable(const Sequence& donor, const Job& job) const;  // in pages
  void note_fork(Sequence& sequence, int position) const;
  int paged_room_ahead(const Sequence& sequence, int tokens);
  void undo_overshoot(Sequence& sequence);
  void admit();
  bool windows_fit_with(const Job& newcomer) const;
  int pages_needed_with(const Job& newcomer) const;
  Sequence& best_idle_for(const Job& job);
  void borrow_start(Sequence& sequence);
  bool follows_another(std::size_t age_rank);
  void want_tokens();
  Sequence* oldest_cache(std::size_t spared);
  bool grow(std::size_t age_rank, int tokens);
  bool make_room(std::size_t age_rank);
  bool make_window_room(std::size_t age_rank);
  void mark(const Sequence& sequence);
  void roll_back(Sequence& sequence, int tokens);
  int pages_in_use() const { return devices_->pages().in_use(); }

  Devices* devices_;
  Hooks hooks_;
  int pool_pages_;
  int window_pages_;
  int batch_tokens_;
  double patience_;  // seconds
  int piece_tokens_;
  std::vector<int> wanted_;  // in the next pass, by age
  std::vector<Sequence> sequences_;
  std::vector<Sequence*> running_;  // the oldest first
  std::deque<Job> waiting_;
  std::vector<Share> shares_;
  std::uint64_t clock_ = 0;
};

}  // namespace snug::engine
