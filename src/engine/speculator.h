// Drafts the tokens that a pass checks ahead, from the text so far or with the draft model, as the policy says.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/draft_policy.h"
#include "engine/model_drafter.h"
#include "engine/sequences.h"

namespace snug::engine {

// It allocates nothing once it is made, but for the draft model's cache.
class Speculator {
 public:
  // Loads the draft model. All arguments by reference but the plan must outlive it.
  Speculator(Speculation speculation, const graph::Graph& model, const plan::Plan& plan, Sequences& sequences,
             Sampler& sampler, cpu::ThreadPool& pool, memory::Ledger& ledger, const Progress& progress);

  // Drafts for a pass, and makes room for the drafts in the caches. A pass that reads a prompt gets none.
  // Nor does one whose tokens are `under_way` already.
  void propose(std::span<const Share> shares, bool under_way);
  std::span<const Token> draft(std::size_t share) const { return slots_[share].checked; }

  // Runs the pass, and learns what it costs.
  double run(Devices& devices, const graph::Batch& batch);  // returns the pass's seconds

  // With the tokens that the pass has added to a share's answer.
  void learn(std::size_t share, std::span<const Token> answer);

  // Cuts the draft model's caches back to the sequences' own.
  void follow_caches();

  // Returns whether that freed memory.
  bool drop_caches();

 private:
  using Clock = std::chrono::steady_clock;

  struct Slot {
    Sequence* sequence = nullptr;
    int job_size = 0;  // before the pass
    int room = 0;      // for drafted tokens
    Draft from_text;
    Draft from_model;
    const Draft* chosen = nullptr;
    std::span<const Token> checked;
  };

  bool take_dictation(std::span<Slot> slots, int most);
  void look_up(Slot& slot) const;
  void ask_model(std::span<Slot> slots, int most);
  bool needs_model(Slot& slot, int sequences, int most, bool may_catch_up);
  void choose(std::span<Slot> slots, int most);
  double cost(Pass pass, Clock::time_point start) const;
  int score(const Draft& draft, std::span<const Token> answer);

  Sequences* sequences_;
  Sampler* sampler_;
  int most_tokens_;
  int batch_tokens_;
  std::optional<int> forced_length_;
  std::function<double(Pass, double)> seconds_;
  DraftPolicy policy_;
  std::optional<ModelDrafter> model_;

  bool decoding_ = false;    // each share of the pass is the one token that its next is drawn from
  std::vector<Slot> slots_;  // as the shares
  std::vector<Offer> offers_;
  std::vector<Slot*> drawing_;
  std::vector<ModelDrafter::Task> tasks_;
};

}  // namespace snug::engine
