// Runs a plan's stages where it has put them, and owns the weights and the KV cache on every device.
#pragma once

#include <optional>
#include <span>

#include "backends/cpu/backend.h"
#include "memory/watch.h"
#include "plan/plan.h"

namespace snug::engine {

class Devices {
 public:
  // Reads no matrix yet. All arguments but the plan must outlive it.
  Devices(const graph::Graph& model, std::span<const os::InputFile> files, const plan::Plan& plan,
          cpu::ThreadPool& pool, memory::Ledger& ledger);
  Devices(const Devices&) = delete;
  Devices& operator=(const Devices&) = delete;
  ~Devices();

  // The host's matrices take what room the ledger has left.
  void load(const Progress& progress);

  // From now on they give way to whatever else the ledger is asked for, and to other programs.
  void become_elastic();

  // Between passes: takes back some of what was given up, if the room is back. Returns whether others want memory.
  bool tend();

  // Grows a sequence's cache, or rolls it back, to this many tokens. Growing may throw Failure::memory.
  void resize_cache(int sequence, int tokens) { host_.resize_cache(sequence, tokens); }
  int cache_pages(int sequence) const { return host_.cache_pages(sequence); }

  // One pass, on a batch whose tokens the caches have room for. It allocates nothing.
  void run(const graph::Batch& batch);

  // Of the last pass's `output`th output row.
  std::span<const float> logits(int output) const { return host_.logits(output); }

 private:
  const graph::Graph* model_;
  memory::Ledger* ledger_;
  memory::Cushion cushion_;
  cpu::Backend host_;
  std::optional<memory::Watch> watch_;
};

}  // namespace snug::engine
