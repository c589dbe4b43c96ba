// Who runs in the next pass: admits requests, shares the pool of KV pages among them, and keeps finished caches.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "engine/devices.h"
#include "engine/engine.h"
#include "memory/ledger.h"

namespace snug::engine {

// A request that has not finished.
struct Job {
  Request request;  // the answer is appended to its prompt, for which there is room
  int prompt_size = 0;
  int end_size = 0;  // where the answer ends at the latest
  memory::Reservation reservation;
  int prompt_reused = 0;

  int size() const { return static_cast<int>(request.prompt.size()); }
};

struct Sequence {
  int index = 0;
  std::vector<Token> cached;  // whose keys and values are stored
  std::optional<Job> job;
  std::uint64_t last_use = 0;
};

// The tokens that a sequence adds in one pass, for which its cache has room.
struct Share {
  Sequence* sequence = nullptr;
  int tokens = 0;
};

class Sequences {
 public:
  Sequences(Devices& devices, const plan::Plan& plan);

  void enqueue(Job job) { waiting_.push_back(std::move(job)); }
  void cancel(RequestId id);
  bool has(RequestId id) const;
  bool idle() const { return running_.empty() && waiting_.empty(); }

  // The oldest job always gets a share, or this throws Failure::memory. When pages are short, idle caches go first, and
  // then the youngest job's, to be computed again later.
  std::span<const Share> next_pass();

  // Ends the job and keeps its cache.
  void release(Sequence& sequence);

  // All idle ones but the latest: that conversation is likely to go on, and would cost far more than weights read
  // again.
  void drop_old_caches();

 private:
  void admit();
  Sequence& best_idle_for(const Job& job);
  bool grow(std::size_t age_rank, int tokens);
  bool make_room(std::size_t age_rank);
  void roll_back(Sequence& sequence, std::size_t tokens);
  int pages_in_use() const;

  Devices* devices_;
  int pool_pages_;
  int batch_tokens_;
  std::vector<Sequence> sequences_;
  std::vector<Sequence*> running_;  // the oldest first
  std::deque<Job> waiting_;
  std::vector<Share> shares_;
  std::uint64_t clock_ = 0;
};

}  // namespace snug::engine
