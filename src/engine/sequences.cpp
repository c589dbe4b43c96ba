#include "engine/sequences.h"

#include <algorithm>
#include <tuple>

#include "backends/accelerator.h"
#include "base/error.h"

namespace snug::engine {
namespace {

int pages_for(int tokens) { return divide_up(tokens, cpu::page_tokens); }

// A prompt's last token is always computed, for its logits.
std::size_t reusable(const Sequence& sequence, const Job& job) {
  const std::span<const Token> prompt(job.request.prompt.data(), job.request.prompt.size() - 1);
  return static_cast<std::size_t>(std::ranges::mismatch(prompt, sequence.cached).in1 - prompt.begin());
}

}  // namespace

Sequences::Sequences(Devices& devices, const plan::Plan& plan, std::function<bool()> free_spare)
    : devices_(&devices),
      free_spare_(std::move(free_spare)),
      pool_pages_(pages_for(plan.kv_tokens)),
      batch_tokens_(plan.batch_tokens),
      sequences_(static_cast<std::size_t>(plan.parallel)) {
  for (int index = 0; index < plan.parallel; ++index) {
    sequences_[index].index = index;
    sequences_[index].cached.reserve(static_cast<std::size_t>(plan.context));
  }
  running_.reserve(sequences_.size());
  shares_.reserve(sequences_.size());
}

bool Sequences::has(RequestId id) const {
  return std::ranges::any_of(waiting_, [&](const Job& job) { return job.request.id == id; }) ||
         std::ranges::any_of(running_, [&](const Sequence* sequence) { return sequence->job->request.id == id; });
}

void Sequences::cancel(RequestId id) {
  std::erase_if(waiting_, [&](const Job& job) { return job.request.id == id; });
  for (Sequence& sequence : sequences_) {
    if (sequence.job && sequence.job->request.id == id) release(sequence);
  }
}

void Sequences::release(Sequence& sequence) {
  std::erase(running_, &sequence);
  sequence.job.reset();
  sequence.last_use = ++clock_;
}

void Sequences::drop_old_caches() {
  for (Sequence& sequence : sequences_) {
    if (!sequence.job && sequence.last_use != clock_) roll_back(sequence, 0);
  }
}

void Sequences::roll_back(Sequence& sequence, std::size_t tokens) {
  sequence.cached.resize(tokens);
  devices_->resize_cache(sequence.index, static_cast<int>(tokens));
}

int Sequences::pages_in_use() const {
  int pages = 0;
  for (const Sequence& sequence : sequences_) pages += devices_->cache_pages(sequence.index);
  return pages;
}

// The one that saves the most work. A cache that has little in common with the prompt is left for its own conversation,
// while there is one that has waited longer.
Sequence& Sequences::best_idle_for(const Job& job) {
  const auto merit = [&](const Sequence& sequence) {
    const std::size_t kept = reusable(sequence, job);
    const bool worth_it = 2 * kept >= std::min(sequence.cached.size(), job.request.prompt.size());
    return std::tuple(!sequence.job, worth_it ? kept : 0, sequence.cached.empty(), ~sequence.last_use);
  };
  return *std::ranges::max_element(sequences_, {}, merit);
}

void Sequences::admit() {
  while (!waiting_.empty() && running_.size() < sequences_.size()) {
    int pages = pages_for(waiting_.front().size());
    for (const Sequence* sequence : running_) pages += pages_for(sequence->job->size());
    if (pages > pool_pages_) return;
    Sequence& sequence = best_idle_for(waiting_.front());
    roll_back(sequence, reusable(sequence, waiting_.front()));
    sequence.job = std::move(waiting_.front());
    sequence.job->prompt_reused = std::min(static_cast<int>(sequence.cached.size()), sequence.job->prompt_size);
    waiting_.pop_front();
    running_.push_back(&sequence);
  }
}

bool Sequences::make_room(std::size_t age_rank) {
  Sequence* victim = nullptr;
  for (Sequence& sequence : sequences_) {
    const bool idle_cache = !sequence.job && devices_->cache_pages(sequence.index) > 0;
    if (idle_cache && (victim == nullptr || sequence.last_use < victim->last_use)) victim = &sequence;
  }
  if (victim == nullptr) {
    if (age_rank + 1 == running_.size()) return false;
    victim = running_.back();
    waiting_.push_front(*std::move(victim->job));
    release(*victim);
  }
  roll_back(*victim, 0);
  return true;
}

bool Sequences::grow(std::size_t age_rank, int tokens) {
  const int index = running_[age_rank]->index;
  while (devices_->cache_pages(index) < pages_for(tokens)) {
    if (pages_in_use() - devices_->cache_pages(index) + pages_for(tokens) > pool_pages_) {
      if (!make_room(age_rank)) return false;
      continue;
    }
    try {
      devices_->resize_cache(index, tokens);
    } catch (const backends::DeviceError&) {
      throw;
    } catch (const Error& error) {
      if (error.failure() != Failure::memory) throw;
      if (free_spare_() || make_room(age_rank)) continue;
      if (age_rank == 0) throw;
      return false;
    }
  }
  return true;
}

int Sequences::room_ahead(const Sequence& sequence, int tokens) {
  const int size = sequence.job->size();
  const auto fitting = [&](int pages) { return std::min(tokens, pages * backends::page_tokens - size); };
  const int held = devices_->cache_pages(sequence.index);
  if (fitting(held) == tokens) return tokens;
  try {
    devices_->resize_cache(sequence.index, size + fitting(held + pool_pages_ - pages_in_use()));
  } catch (const backends::DeviceError&) {
    throw;
  } catch (const Error& error) {
    if (error.failure() != Failure::memory) throw;
  }
  return fitting(devices_->cache_pages(sequence.index));
}

void Sequences::trim(Sequence& sequence) {
  const int tokens = static_cast<int>(sequence.cached.size());
  if (devices_->cache_pages(sequence.index) > pages_for(tokens)) devices_->resize_cache(sequence.index, tokens);
}

std::span<const Share> Sequences::next_pass() {
  admit();
  shares_.clear();
  int left = batch_tokens_;
  for (std::size_t rank = 0; rank < running_.size() && left > 0; ++rank) {
    Sequence& sequence = *running_[rank];
    const int cached = static_cast<int>(sequence.cached.size());
    // A token is kept for each younger job, so that a long prompt stalls no answer.
    const int younger = static_cast<int>(running_.size() - rank - 1);
    const int tokens = std::min(sequence.job->size() - cached, std::max(left - younger, 1));
    if (!grow(rank, cached + tokens)) break;
    shares_.push_back({&sequence, tokens});
    left -= tokens;
  }
  return shares_;
}

}  // namespace snug::engine
