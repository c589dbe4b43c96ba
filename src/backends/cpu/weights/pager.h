// Hands a node its matrices in waves of slices: from memory those that are there, and the others as the disk brings
// them. Meanwhile it reads what the next nodes will need.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "backends/cpu/thread_pool.h"
#include "backends/cpu/weights/residence.h"
#include "backends/cpu/weights/slice_reader.h"
#include "base/progress.h"
#include "memory/watch.h"

namespace snug::cpu {

// Only `ask_back` and `read_row` may be called from other threads. A pass allocates nothing.
class Pager {
 public:
  // All arguments must outlive it. It starts with no stage.
  Pager(const graph::Graph& model, std::span<const os::InputFile> files, int ring_slots, ThreadPool& pool,
        memory::Ledger& ledger);

  const Slices& slices() const { return slices_; }

  // Says for each stage whether it runs on the host. Reads nothing.
  void host(const std::vector<bool>& stages);

  // Reads up to this many bytes of the hosted stages into memory, as far as the ledger has room for them and the
  // machine keeps its cushion.
  void fill(Bytes most, memory::Cushion cushion, const Progress& progress = ignore_progress);
  Bytes missing_bytes();

  void give_up(Bytes size);

  // Has it give up that much, now or within a wave's time. A later call replaces an earlier one that is still open.
  void ask_back(Bytes size);

  // While it lasts, nothing in memory moves.
  [[nodiscard]] std::unique_lock<std::mutex> hold();

  // Under `hold`.
  void read_row(graph::WeightId table, int row, std::span<float> numbers) const;

  // Calls `use(wave)` until it has had each slice of the node's matrices once, of those experts that have any tokens.
  template <class Use>
  void visit(std::size_t node, std::span<const int> tokens_by_expert, int batch_tokens, const Use& use) {
    const auto held = hold();
    want_node(node, tokens_by_expert, batch_tokens);
    while (next_wave()) use(std::span<const Operand>(wave_));
  }

  // As HostData::copy_rows, of a hosted matrix.
  void copy_rows(graph::WeightId matrix, std::span<const int> experts, int first_row, int rows, std::byte* to);

  // For the disk, in visits since the last call.
  std::chrono::steady_clock::duration take_time_waited() { return std::exchange(waited_, {}); }

 private:
  struct Wanted {
    int slice;
    int tokens;
  };

  void start_visit(std::span<const Sheet> sheets);
  void want_node(std::size_t node, std::span<const int> tokens_by_expert, int batch_tokens);
  void load(std::span<const int> slices);

  bool next_wave();
  void gather_wave();
  void end_wave();
  bool must_read(int slice) const { return loading_ || residence_.panels(slice) == nullptr; }
  Operand in_memory(int slice) const;
  Operand operand_at(int slice, Layout layout, memory::Ring::Data data) const;

  void look_ahead();
  void pay_owed();  // under the lock

  const graph::Graph* model_;
  std::span<const os::InputFile> files_;
  ThreadPool* pool_;
  memory::Ledger* ledger_;
  Slices slices_;
  memory::Reservation tables_;
  Residence residence_;
  SliceReader reader_;
  const Sheet* first_experts_ = nullptr;

  // Of the visit.
  std::span<const Sheet> sheets_;
  std::span<const int> tokens_by_expert_;
  bool loading_ = false;
  std::vector<Wanted> pending_;
  std::vector<Operand> wave_;
  std::vector<int> reads_;  // what the ring should hold, the most urgent first
  std::chrono::steady_clock::duration waited_{};

  std::mutex mutex_;
  std::atomic<Bytes> owed_ = 0;
};

}  // namespace snug::cpu
