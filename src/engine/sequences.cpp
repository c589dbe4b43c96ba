#include "engine/sequences.h"

#include <algorithm>
#include <tuple>

#include "backends/accelerator.h"
#include "base/error.h"
#include "engine/pieces.h"

namespace snug::engine {
namespace {

// A prompt's last token is always computed, for its logits.
int reusable(std::span<const Token> tokens, const Job& job) {
  if (!job.reuses) return 0;
  const std::span<const Token> prompt(job.request.prompt.data(), job.request.prompt.size() - 1);
  return static_cast<int>(std::ranges::mismatch(prompt, tokens).in1 - prompt.begin());
}

int reusable_pages(std::span<const Token> tokens, const Job& job) {
  return reusable(tokens, job) / backends::page_tokens;
}

int full_pages(const Sequence& sequence) { return sequence.position() / backends::page_tokens; }

}  // namespace

Sequences::Sequences(Devices& devices, const plan::Plan& plan, Hooks hooks)
    : devices_(&devices),
      hooks_(std::move(hooks)),
      pool_pages_(backends::pages_for(plan.kv_tokens)),
      window_pages_(backends::pages_for(plan.window_tokens)),
      batch_tokens_(plan.batch_tokens),
      patience_(patience(plan.start_tokens_per_second)),
      piece_tokens_(first_piece_tokens),
      sequences_(static_cast<std::size_t>(plan.parallel)) {
  for (int index = 0; index < plan.parallel; ++index) {
    sequences_[index].index = index;
    sequences_[index].cached.reserve(static_cast<std::size_t>(plan.context));
  }
  running_.reserve(sequences_.size());
  wanted_.reserve(sequences_.size());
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

void Sequences::drop_idle_caches() {
  for (Sequence& sequence : sequences_) {
    if (!sequence.job) roll_back(sequence, 0);
  }
}

int Sequences::resumable(const Sequence& sequence, int tokens) const {
  tokens = devices_->resumable(sequence.index, tokens);
  // The next tokens would be written into a page that another sequence reads.
  const int page = tokens / backends::page_tokens;
  if (tokens % backends::page_tokens == 0 || page >= devices_->pages().own_from(sequence.index)) return tokens;
  return devices_->shareable(sequence.index, page) * backends::page_tokens;
}

int Sequences::borrowable(const Sequence& donor, const Job& job) const {
  return devices_->shareable(donor.index, reusable_pages(donor.cached, job));
}

void Sequences::roll_back(Sequence& sequence, int tokens) {
  if (tokens < sequence.fork) sequence.fork = 0;
  tokens = resumable(sequence, tokens);
  sequence.cached.resize(tokens);
  devices_->resize_cache(sequence.index, tokens);
  hooks_.rolled_back();
}

// The prompt's end serves for one near it, and an earlier fork is then worth more.
void Sequences::note_fork(Sequence& sequence, int position) const {
  if (!devices_->end_serves(sequence.prompt_end, position)) sequence.fork = std::max(sequence.fork, position);
}

void Sequences::mark(const Sequence& sequence) {
  devices_->mark(sequence.index, {sequence.position(), sequence.prompt_end, sequence.fork});
}

// The job's own conversation, if it goes on where that stopped. Otherwise an empty one, since full pages can be
// borrowed from any other. Otherwise one that is much like it, or the one that has waited longest.
Sequence& Sequences::best_idle_for(const Job& job) {
  const auto merit = [&](const Sequence& sequence) {
    const int cached = sequence.position();
    const int kept = devices_->resumable(sequence.index, reusable(sequence.cached, job));
    const bool alike = 2 * kept >= std::min(cached, job.size());
    const bool goes_on = alike && cached - kept < backends::page_tokens;
    return std::tuple(!sequence.job, goes_on ? kept : 0, cached == 0, alike ? backends::pages_for(kept) : 0,
                      ~sequence.last_use);
  };
  return *std::ranges::max_element(sequences_, {}, merit);
}

int Sequences::pages_needed_with(const Job& newcomer) const {
  int pages = backends::pages_for(newcomer.size());
  int borrowed = 0;
  for (std::size_t rank = 0; rank < running_.size(); ++rank) {
    const Sequence& sequence = *running_[rank];
    int counted = 0;
    for (const Sequence* older : std::span(running_).first(rank)) {
      counted = std::max(counted, devices_->pages().pages_shared(sequence.index, older->index));
    }
    pages += backends::pages_for(sequence.job->size()) - counted;
    borrowed = std::max(borrowed, borrowable(sequence, newcomer));
  }
  return pages - borrowed;
}

// Only the windows that the jobs need to go on count: the others can be given up.
bool Sequences::windows_fit_with(const Job& newcomer) const {
  const int window = devices_->pages().window.window();
  if (window == 0 || window_pages_ >= pool_pages_ || running_.empty()) return true;
  const auto needed = [&](const Job& job) {
    return std::min(backends::pages_for(job.size()), backends::WindowPages::pages_for_mark(window) + 1);
  };
  int pages = needed(newcomer) + backends::pages_for(batch_tokens_);
  for (const Sequence* sequence : running_) pages += needed(*sequence->job);
  return pages <= window_pages_;
}

void Sequences::admit() {
  while (!waiting_.empty() && running_.size() < sequences_.size()) {
    if (pages_needed_with(waiting_.front()) > pool_pages_ || !windows_fit_with(waiting_.front())) return;
    Sequence& sequence = best_idle_for(waiting_.front());
    const int alike = reusable(sequence.cached, waiting_.front());
    roll_back(sequence, alike);
    sequence.job = std::move(waiting_.front());
    sequence.prompt_end = sequence.job->prompt_size - sequence.job->request.answered;
    note_fork(sequence, alike);
    sequence.job->prompt_reused = std::min(sequence.position(), sequence.job->prompt_size);
    waiting_.pop_front();
    running_.push_back(&sequence);
    borrow_start(sequence);
  }
}

void Sequences::borrow_start(Sequence& sequence) {
  Job& job = *sequence.job;
  const Sequence* donor = &sequence;
  int pages = 0;
  for (const Sequence& other : sequences_) {
    if (&other == &sequence) continue;
    const int alike = reusable(other.cached, job);
    note_fork(sequence, alike);
    const int offered = devices_->shareable(other.index, alike / backends::page_tokens);
    if (offered > pages) std::tie(donor, pages) = std::pair(&other, offered);
  }
  if (pages <= full_pages(sequence)) return;
  const int had = sequence.position();
  const int tokens = pages * backends::page_tokens;
  devices_->share_cache(sequence.index, donor->index, pages);
  sequence.cached.assign(donor->cached.begin(), donor->cached.begin() + tokens);
  job.prompt_reused = std::min(job.prompt_reused + tokens - had, job.prompt_size);
}

// Whether an older job is about to compute this one's next page. That one then keeps what this one needs to go on.
bool Sequences::follows_another(std::size_t age_rank) {
  const Sequence& sequence = *running_[age_rank];
  return std::ranges::any_of(std::span(running_).first(age_rank), [&](Sequence* older) {
    const int alike = reusable_pages(older->job->request.prompt, *sequence.job);
    const bool follows = alike > full_pages(sequence) && alike > full_pages(*older);
    if (follows) note_fork(*older, alike * backends::page_tokens);
    return follows;
  });
}

// Of the idle ones, but for the latest few.
Sequence* Sequences::oldest_cache(std::size_t spared) {
  Sequence* oldest = nullptr;
  std::size_t count = 0;
  for (Sequence& sequence : sequences_) {
    if (sequence.job || devices_->cache_pages(sequence.index) == 0) continue;
    if (++count == 1 || sequence.last_use < oldest->last_use) oldest = &sequence;
  }
  return count > spared ? oldest : nullptr;
}

bool Sequences::make_room(std::size_t age_rank) {
  Sequence* victim = oldest_cache(0);
  if (victim == nullptr) {
    if (age_rank + 1 == running_.size()) return false;
    victim = running_.back();
    waiting_.push_front(*std::move(victim->job));
    release(*victim);
  }
  roll_back(*victim, 0);
  return true;
}

// Forks go first, then idle caches but the latest, then the others' prompts' ends, and only then all that a cache has.
bool Sequences::make_window_room(std::size_t age_rank) {
  Sequence* own = running_[age_rank];
  const auto forget = [&](int Sequence::*position, bool own_too) {
    Sequence* oldest = nullptr;
    for (Sequence& other : sequences_) {
      if (&other == own || other.*position == 0) continue;
      if (oldest == nullptr || other.last_use < oldest->last_use) oldest = &other;
    }
    if (oldest == nullptr && own_too && own->*position != 0) oldest = own;
    if (oldest == nullptr) return false;
    oldest->*position = 0;
    mark(*oldest);
    return true;
  };
  if (forget(&Sequence::fork, true)) return true;
  return (oldest_cache(1) == nullptr && forget(&Sequence::prompt_end, false)) || make_room(age_rank);
}

bool Sequences::grow(std::size_t age_rank, int tokens) {
  const int index = running_[age_rank]->index;
  while (devices_->cache_pages(index) < backends::pages_for(tokens)) {
    const int more = backends::pages_for(tokens) - devices_->cache_pages(index);
    if (pages_in_use() + more > pool_pages_) {
      if (!make_room(age_rank)) return false;
      continue;
    }
    if (!devices_->window_has_room(more)) {
      if (!make_window_room(age_rank)) return false;
      continue;
    }
    if (Sequence* old = oldest_cache(1); old != nullptr && devices_->would_displace(more)) {
      roll_back(*old, 0);
      continue;
    }
    try {
      devices_->resize_cache(index, tokens);
    } catch (const backends::DeviceError&) {
      throw;
    } catch (const Error& error) {
      if (error.failure() != Failure::memory) throw;
      if (hooks_.free_spare() || make_room(age_rank)) continue;
      if (age_rank == 0) throw;
      return false;
    }
  }
  return true;
}

int Sequences::room_ahead(const Sequence& sequence, int tokens) {
  const int room = paged_room_ahead(sequence, tokens);
  return room > 0 && devices_->want_fallback(sequence.index, sequence.job->size()) ? room : 0;
}

int Sequences::paged_room_ahead(const Sequence& sequence, int tokens) {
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

// After a draft that was not all right, or a pass that failed.
void Sequences::undo_overshoot(Sequence& sequence) {
  const int tokens = sequence.position();
  if (devices_->pages().states.position(sequence.index) > tokens) roll_back(sequence, tokens);
}

void Sequences::trim(Sequence& sequence) {
  undo_overshoot(sequence);
  const int tokens = sequence.position();
  if (devices_->cache_pages(sequence.index) > backends::pages_for(tokens))
    devices_->resize_cache(sequence.index, tokens);
}

void Sequences::note_pass(int tokens, double seconds) {
  piece_tokens_ = next_piece_tokens(piece_tokens_, tokens, seconds / patience_);
}

void Sequences::want_tokens() {
  wanted_.clear();
  for (std::size_t rank = 0; rank < running_.size(); ++rank) {
    Sequence& sequence = *running_[rank];
    const bool in_prompt = sequence.uncomputed() > 1;
    if (in_prompt) borrow_start(sequence);
    wanted_.push_back(in_prompt && follows_another(rank) ? 0 : sequence.uncomputed());
  }
}

std::span<const Share> Sequences::next_pass() {
  for (Sequence& sequence : sequences_) undo_overshoot(sequence);
  admit();
  want_tokens();
  for (const Sequence& sequence : sequences_) mark(sequence);
  if (!running_.empty() && running_.front()->job->whole) {
    grant_whole(wanted_, batch_tokens_);
  } else {
    const WholeShare whole = hooks_.limit(running_, wanted_);
    grant_tokens(wanted_, batch_tokens_ - whole.tokens, piece_tokens_);
    if (whole.tokens > 0) wanted_[whole.age_rank] = whole.tokens;
  }
  shares_.clear();
  for (std::size_t rank = 0; rank < running_.size(); ++rank) {
    if (wanted_[rank] == 0) continue;
    if (!grow(rank, running_[rank]->position() + wanted_[rank])) break;
    shares_.push_back({running_[rank], wanted_[rank]});
  }
  for (const auto& [sequence, tokens] : shares_) {
    devices_->want_checkpoints(sequence->index, sequence->position() + tokens);
  }
  return shares_;
}

}  // namespace snug::engine
