// Runs a plan's stages where it has put them, and owns the weights and the KV cache on every device.
#pragma once

#include <optional>
#include <span>

#include "backends/cpu/backend.h"
#include "engine/grant.h"
#include "engine/mover.h"
#include "engine/pipeline.h"
#include "engine/stopwatch.h"
#include "memory/watch.h"
#include "plan/plan.h"

namespace snug::engine {

// Any function may throw backends::DeviceError, after which it can only be destroyed.
class Devices {
 public:
  // Opens the cards, and reads no matrix yet. All arguments but the plan and `open` must outlive it.
  Devices(const graph::Graph& model, std::span<const os::InputFile> files, const plan::Plan& plan,
          cpu::ThreadPool& pool, memory::Ledger& ledger, const OpenCard& open = gpu::open);
  Devices(const Devices&) = delete;
  Devices& operator=(const Devices&) = delete;
  ~Devices();

  // For the leader of a spread model, whose graph is its share. From now on a pass goes through the other hosts first,
  // and their caches follow these. The circuit must outlive it.
  Pipeline& lead(Circuit& circuit, const plan::Plan& plan) { return pipeline_.emplace(circuit, *this, *model_, plan); }

  // For the other hosts. Throws Failure::memory where the leader had room and this one has not.
  void repeat(const CacheStep& step);

  // Loads the cards. Then the host's matrices take what room the ledger has left.
  void load(const Progress& progress);

  // From now on they give way to whatever else the ledger is asked for, and to other programs.
  void become_elastic();

  // Between passes: takes back some of what was given up, if the room is back, and returns stages to cards whose
  // caches have emptied. Returns whether others want memory.
  bool tend();

  // Gives up weights to get under the grant. Returns false if caches would have to go too.
  bool grant(const Grant& grant);
  Bytes host_bytes() const { return ledger_->used() - withheld_bytes_; }
  void read_holding(Holding& holding) const;

  // Grows a sequence's cache, or rolls it back, to this many tokens. All caches together stay within the plan's pools.
  // Growing may move stages to the host, and may throw Failure::memory, which leaves every cache as it was.
  void resize_cache(int sequence, int tokens);
  int cache_pages(int sequence) const { return static_cast<int>(pages_.pages(sequence).size()); }
  const backends::PageTable& pages() const { return pages_; }

  // Not every layer keeps what is needed to go on from any position. The marks say where that matters.
  void mark(int sequence, const backends::Marks& marks);

  // Whether the mark at a prompt's end serves one that parts from it here as well as a mark of its own would.
  bool end_serves(int prompt_end, int position) const;

  // Before a pass that takes a marked sequence so far: makes room for its recurrent states at the marks on the way.
  void want_checkpoints(int sequence, int end);

  // Then: whether the sequence can be rolled back to this position of the coming pass.
  bool want_fallback(int sequence, int position);

  // The last position up to `tokens`, all of which are cached, to which the sequence can be rolled back: 0 at worst.
  int resumable(int sequence, int tokens) const;

  // The most of these first full pages from which another sequence could go on.
  int shareable(int donor, int pages) const;

  // Whether the windows' pool has so many more pages, once it has let go of those that no mark keeps.
  bool window_has_room(int pages);

  // Makes a sequence's cache the first full pages of another's. Neither may write in those from then on.
  void share_cache(int sequence, int donor, int pages);

  // Whether so many more pages would move weights down a tier.
  bool would_displace(int pages) const;

  // Where a stage runs now: an index into the plan's devices.
  int device_of(std::size_t stage) const { return mover_.device_of(stage); }

  // One pass, on a batch whose tokens the caches have room for. It allocates nothing.
  void run(const graph::Batch& batch);
  Stopwatch& stopwatch() { return stopwatch_; }

  // Of the last pass's `output`th output row. They last until a cache grows or `tend` is called.
  std::span<const float> logits(int output) const {
    return pipeline_ ? pipeline_->logits(output) : host_.logits(output);
  }
  std::span<const float> pooled(int row) const { return pipeline_ ? pipeline_->pooled(row) : host_.pooled(row); }

  // The two halves of a pass over a share. What they return lasts until either is called again.
  struct Results {
    const float* logits;
    const float* pooled;
  };
  std::span<const float> look_up(const graph::Batch& batch);
  Results run_on(const graph::Batch& batch, std::string_view rows);

 private:
  void note(const CacheStep& step);
  void run_stages(std::size_t first, const graph::Batch& batch);
  std::span<float> entry_rows(const graph::Batch& batch);
  bool provide_slot(int slot);
  void run_or_lend(std::size_t first, std::size_t end, const graph::Batch& batch);
  void run_on_host(std::size_t node, const graph::Batch& batch);

  const graph::Graph* model_;
  memory::Ledger* ledger_;
  Bytes planned_bytes_;
  memory::Cushion cushion_;
  plan::Borrowing borrowing_;
  bool recurrent_;
  int window_pages_;  // in their pool
  backends::PageTable pages_;
  cpu::Backend host_;
  Mover mover_;
  int granted_tokens_ = Grant().cache_tokens;
  Bytes withheld_bytes_ = 0;  // of the plan, but not of the grant
  memory::Reservation withheld_;
  std::optional<memory::Watch> watch_;
  Stopwatch stopwatch_;
  std::optional<Pipeline> pipeline_;
  std::optional<graph::ValueId> entry_;
};

}  // namespace snug::engine
