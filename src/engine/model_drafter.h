// Runs the draft model, on the CPU and with all its weights in memory.
#pragma once

#include <span>
#include <vector>

#include "engine/devices.h"
#include "engine/draft_policy.h"
#include "engine/job.h"
#include "engine/sampler.h"

namespace snug::engine {

// Tokens that may follow a job's, each with what speaks for it.
struct Draft {
  std::vector<Token> tokens;
  std::vector<Clue> clues;

  int size() const { return static_cast<int>(tokens.size()); }
};

class ModelDrafter {
 public:
  struct Task {
    Sequence* sequence = nullptr;
    Draft* draft = nullptr;
  };

  // Loads the weights. `vocabulary` is the main model's, and `plan` the whole run's.
  ModelDrafter(DraftModel model, int vocabulary, const plan::Plan& plan, cpu::ThreadPool& pool, memory::Ledger& ledger,
               const Progress& progress);

  // The tokens of a job and its draft that the model must read before it can draw.
  int unread(Task task) const { return task.sequence->job->size() + task.draft->size() - read_[task.sequence->index]; }

  // Makes room in the cache for the task's part of a pass, and says whether there is any.
  bool prepare(Task task);

  // One pass, on as many of these prepared tasks' tokens as it holds. Each task that it reads to the end gets one more
  // token. Returns how many tokens it read.
  int advance(std::span<const Task> tasks, Sampler& sampler);

  // Forgets what it has read past that many tokens. Returns whether that freed memory.
  bool keep(int sequence, int tokens);

 private:
  void draw(Task task, std::span<const float> logits, Sampler& sampler) const;

  DraftModel model_;
  int shared_vocabulary_;
  int context_;
  int batch_tokens_;
  int pool_pages_;
  Devices devices_;
  std::vector<int> read_;  // by sequence

  std::vector<Token> tokens_;
  std::vector<graph::Run> runs_;
  std::vector<int> output_rows_;
};

}  // namespace snug::engine
