#include "engine/devices.h"

#include <algorithm>
#include <utility>

#include "engine/borrowing.h"
#include "graph/attention.h"
#include "graph/share.h"
#include "plan/needs.h"

namespace snug::engine {
namespace {

// A pause that an answer hardly shows.
constexpr Bytes most_taken_back_at_once = 256 * MiB;

cpu::BackendOptions host_options(const graph::Graph& model, const plan::Plan& plan) {
  cpu::check_kv_type(model, plan.kv_type);
  return {.shape = {.limits = plan::batch_limits(plan),
                    .kv_type = plan.kv_type,
                    .feeds_cards = uses_cards(model, plan),
                    .sequences = plan.parallel},
          .stages = host_stages(model, plan),
          .context = plan::rope_context(plan),
          .ring_slots = plan.ring_slots};
}

int page_start(int position) { return position - position % backends::page_tokens; }

// A checkpoint lies between pages, so that others can share it. A chat's next turn may differ in the last few tokens,
// which opened the answer.
int checkpoint_for(int prompt_end) {
  constexpr int opening_tokens = 16;
  return page_start(std::max(prompt_end - opening_tokens, 0));
}

}  // namespace

Devices::Devices(const graph::Graph& model, std::span<const os::InputFile> files, const plan::Plan& plan,
                 cpu::ThreadPool& pool, memory::Ledger& ledger, const OpenCard& open)
    : model_(&model),
      ledger_(&ledger),
      planned_bytes_(ledger.used() + ledger.unused()),
      cushion_{plan.cushion},
      borrowing_(plan.borrowing),
      recurrent_(graph::is_recurrent(model)),
      window_pages_(plan.window_tokens / backends::page_tokens),
      pages_(plan.parallel, graph::window_of(model)),
      host_(model, files, host_options(model, plan), pool, ledger),
      mover_(model, files, plan, open, host_, ledger, pages_) {}

Devices::~Devices() {
  if (watch_) ledger_->set_reclaimer(nullptr);
}

void Devices::load(const Progress& progress) {
  const Bytes on_cards = mover_.bytes_to_load();
  const Bytes on_host = std::min(host_.pager().missing_bytes(), ledger_->unused());
  const auto report = [&](Bytes done) { progress("loading", done, on_cards + on_host); };
  mover_.load(report);
  host_.pager().fill(on_host, cushion_, [&](std::string_view /*step*/, Bytes done, Bytes total) {
    if (done < total) report(on_cards + done);
  });
  report(on_cards + on_host);
}

void Devices::become_elastic() {
  watch_.emplace(*ledger_, cushion_, [this](Bytes size) { host_.pager().ask_back(size); });
  ledger_->set_reclaimer([this](Bytes size) { host_.pager().give_up(size); });
}

bool Devices::tend() {
  if (watch_ && !watch_->calm()) return true;
  mover_.settle();
  host_.pager().fill(std::min(most_taken_back_at_once, watch_ ? watch_->spare() : ~Bytes{0}),
                     watch_ ? watch_->cushion() : cushion_);
  return false;
}

bool Devices::grant(const Grant& grant) {
  granted_tokens_ = grant.cache_tokens;
  if (mover_.capacity() > grant.card_tokens) mover_.settle();
  withheld_ = {};
  if (const Bytes used = ledger_->used(); used > grant.host) host_.pager().give_up(used - grant.host);
  const Bytes wanted = left_of(planned_bytes_, grant.host);
  withheld_bytes_ = std::min(wanted, ledger_->unused());
  withheld_ = ledger_->reserve(memory::Tag::scratch, withheld_bytes_);
  return withheld_bytes_ == wanted && mover_.capacity() <= grant.card_tokens;
}

void Devices::read_holding(Holding& holding) const {
  mover_.read_held(holding.devices);
  holding.devices.front() = host_bytes();
  holding.weights = ledger_->used(memory::Tag::weights);
  holding.cache_tokens = pages_.in_use() * backends::page_tokens;
  holding.card_tokens = mover_.capacity();
}

void Devices::resize_cache(int sequence, int tokens) {
  const int had = cache_pages(sequence);
  const int wanted = backends::pages_for(tokens);
  if (wanted <= had) {
    if (pipeline_ && wanted < had) pipeline_->catch_up();
    pages_.resize(sequence, wanted);
    pages_.window.unsettle(sequence, tokens);
    host_.kv().follow(pages_);
    pages_.states.roll_back(sequence, tokens);
    host_.states().drop_unused(pages_.states);
    return note({CacheStep::Kind::resize, sequence, tokens});
  }
  if (pages_.in_use() + wanted - had > granted_tokens_ / backends::page_tokens) throw GrantUsedUp();
  if (!window_has_room(wanted - had)) fail(Failure::memory, "the KV cache has no more room for sliding windows");
  mover_.grow(pages_.end_after(wanted - had));
  try {
    pages_.resize(sequence, wanted);
    host_.kv().follow(pages_);
    if (recurrent_) host_.states().add_slot(pages_.states.own_slot(sequence));
    pages_.states.open(sequence);
  } catch (...) {
    pages_.resize(sequence, had);
    host_.kv().follow(pages_);
    throw;
  }
  note({CacheStep::Kind::resize, sequence, tokens});
}

void Devices::mark(int sequence, const backends::Marks& marks) {
  pages_.window.mark(sequence, marks);
  pages_.states.settle(sequence);
  note({.kind = CacheStep::Kind::mark, .sequence = sequence, .marks = marks});
}

bool Devices::end_serves(int prompt_end, int position) const {
  return recurrent_ ? position >= checkpoint_for(prompt_end) : position + backends::page_tokens > prompt_end;
}

bool Devices::provide_slot(int slot) {
  try {
    host_.states().add_slot(slot);
    return true;
  } catch (const Error& error) {
    if (error.failure() != Failure::memory) throw;
    return false;
  }
}

void Devices::want_checkpoints(int sequence, int end) {
  if (!recurrent_) return;
  backends::StateTable& states = pages_.states;
  const auto want = [&](int position, bool fork) {
    if (position <= states.position(sequence) || position > end) return;
    states.want_checkpoint(sequence, position, fork, [&](int slot) {
      if (!provide_slot(slot)) return false;
      note({fork ? CacheStep::Kind::fork_checkpoint : CacheStep::Kind::checkpoint, sequence, position});
      return true;
    });
  };
  const backends::Marks& marks = pages_.window.marks(sequence);
  const int fork = page_start(marks.fork);
  const int last = checkpoint_for(marks.prompt_end);
  // One page is not worth another's checkpoint.
  if (fork < last && fork > states.last_checkpoint(sequence, fork) + backends::page_tokens) want(fork, true);
  want(last, false);
}

bool Devices::want_fallback(int sequence, int position) {
  if (!recurrent_) return true;
  if (!pages_.states.want_fallback(sequence, position, [this](int slot) { return provide_slot(slot); })) return false;
  note({CacheStep::Kind::fallback, sequence, position});
  return true;
}

int Devices::resumable(int sequence, int tokens) const {
  return recurrent_ ? pages_.states.resumable(sequence, tokens) : pages_.window.resumable(sequence, tokens);
}

int Devices::shareable(int donor, int pages) const {
  const int tokens = pages * backends::page_tokens;
  return (recurrent_ ? pages_.states.last_checkpoint(donor, tokens) : pages_.window.resumable(donor, tokens)) /
         backends::page_tokens;
}

// The host keeps what is let go until a cache is resized, so a window that slides allocates nothing.
bool Devices::window_has_room(int pages) {
  if (pages_.window.window() == 0) return true;
  pages_.window.slide();
  note({CacheStep::Kind::slide});
  return pages_.window.in_use() + pages <= window_pages_;
}

void Devices::share_cache(int sequence, int donor, int pages) {
  resize_cache(sequence, pages_.pages_shared(sequence, donor) * backends::page_tokens);
  pages_.share(sequence, donor, pages);
  pages_.states.share(sequence, donor, pages * backends::page_tokens);
  host_.states().drop_unused(pages_.states);
  note({CacheStep::Kind::share, sequence, pages, donor});
}

void Devices::note(const CacheStep& step) {
  if (pipeline_) pipeline_->note(step);
}

void Devices::repeat(const CacheStep& step) {
  const auto provide = [this](int slot) {
    host_.states().add_slot(slot);
    return true;
  };
  switch (step.kind) {
    case CacheStep::Kind::resize:
      return resize_cache(step.sequence, step.count);
    case CacheStep::Kind::mark:
      return mark(step.sequence, step.marks);
    case CacheStep::Kind::slide:
      window_has_room(0);
      return;
    case CacheStep::Kind::checkpoint:
    case CacheStep::Kind::fork_checkpoint:
      if (!recurrent_) return;
      return pages_.states.want_checkpoint(step.sequence, step.count, step.kind != CacheStep::Kind::checkpoint,
                                           provide);
    case CacheStep::Kind::fallback:
      if (recurrent_) pages_.states.want_fallback(step.sequence, step.count, provide);
      return;
    case CacheStep::Kind::share:
      return share_cache(step.sequence, step.donor, step.count);
  }
}

bool Devices::would_displace(int pages) const {
  if (pages_.in_use() == 0) return false;
  const Bytes host_page_bytes = (ledger_->used(memory::Tag::kv) - host_.states().bytes()) / pages_.in_use();
  return ledger_->unused() < host_page_bytes * pages || mover_.would_move(pages_.end_after(pages));
}

void Devices::run(const graph::Batch& batch) { return pipeline_ ? pipeline_->run(batch) : run_stages(0, batch); }

std::span<float> Devices::entry_rows(const graph::Batch& batch) {
  if (!entry_) entry_ = graph::entry_of(*model_);
  return {host_.rows_of(*entry_), batch.tokens.size() * (*model_)[*entry_].width};
}

std::span<const float> Devices::look_up(const graph::Batch& batch) {
  for (std::size_t node = 0; node < model_->stages.front().end_node; ++node) run_on_host(node, batch);
  return entry_rows(batch);
}

Devices::Results Devices::run_on(const graph::Batch& batch, std::string_view rows) {
  for (std::size_t node = 0; node < model_->stages.front().end_node; ++node) {
    if (std::holds_alternative<graph::RopeAngles>(model_->nodes[node].operation)) run_on_host(node, batch);
  }
  const std::span<float> entry = entry_rows(batch);
  if (rows.size() != entry.size_bytes()) fail("a message from another host is damaged");
  rows.copy(reinterpret_cast<char*>(entry.data()), rows.size());
  run_stages(1, batch);
  return {host_.rows_of(model_->logits), host_.rows_of(model_->pooled)};
}

void Devices::run_stages(std::size_t first, const graph::Batch& batch) {
  if (recurrent_) pages_.states.plan(batch.runs);
  const std::vector<graph::Stage>& stages = model_->stages;
  for (std::size_t end = first; first < stages.size(); first = end) {
    const int device = device_of(first);
    while (end < stages.size() && device_of(end) == device) ++end;
    if (device != 0) {
      mover_.card(device).run(first, end, batch, pages_, host_);
      stopwatch_.lap(Lap::cards);
    } else {
      run_or_lend(stages[first].first_node, stages[end - 1].end_node, batch);
    }
  }
}

void Devices::run_or_lend(std::size_t first, std::size_t end, const graph::Batch& batch) {
  const auto can_borrow = [&](std::size_t node) { return mover_.card(borrowing_.device).can_borrow(node, batch); };
  while (first < end) {
    const std::size_t last =
        borrowing_.device == 0 ? first : borrowed_end(*model_, first, end, batch, borrowing_.from_tokens, can_borrow);
    if (last == first) {
      run_on_host(first++, batch);
    } else {
      mover_.card(borrowing_.device).run_borrowed(std::exchange(first, last), last, batch, pages_, host_);
      stopwatch_.lap(Lap::cards, host_.pager().take_time_waited());
    }
  }
}

void Devices::run_on_host(std::size_t node, const graph::Batch& batch) {
  host_.run(node, batch, pages_);
  stopwatch_.lap(Lap::first_node + node, host_.pager().take_time_waited());
}

}  // namespace snug::engine
