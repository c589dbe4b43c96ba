#include "engine/speculator.h"

#include <algorithm>

namespace snug::engine {
namespace {

// The draft model catches up by about this much before a pass, so that a long prompt stalls no answer.
constexpr int most_read_at_once = 1024;

}  // namespace

Speculator::Speculator(Speculation speculation, const graph::Graph& model, const plan::Plan& plan, Sequences& sequences,
                       Sampler& sampler, cpu::ThreadPool& pool, memory::Ledger& ledger, const Progress& progress)
    : sequences_(&sequences),
      sampler_(&sampler),
      most_tokens_(std::min(plan.draft_tokens, plan.batch_tokens - 1)),
      batch_tokens_(plan.batch_tokens),
      forced_length_(speculation.length),
      seconds_(std::move(speculation.seconds)),
      policy_(most_tokens_, plan.draft_batch_tokens),
      slots_(static_cast<std::size_t>(plan.parallel)) {
  if (speculation.model && plan.draft_tokens > 0 && plan.draft_batch_tokens > 0) {
    model_.emplace(*std::move(speculation.model), model.vocabulary, plan, pool, ledger, progress);
  }
  for (Slot& slot : slots_) {
    for (Draft* draft : {&slot.from_text, &slot.from_model}) {
      draft->tokens.reserve(static_cast<std::size_t>(most_tokens_));
      draft->clues.reserve(static_cast<std::size_t>(most_tokens_));
    }
  }
  offers_.reserve(slots_.size());
  drawing_.reserve(slots_.size());
  tasks_.reserve(slots_.size());
}

void Speculator::propose(std::span<const Share> shares, bool under_way) {
  follow_caches();
  const int most = under_way ? 0 : std::min(most_tokens_, batch_tokens_ - static_cast<int>(shares.size()));
  const std::span<Slot> slots(slots_.data(), shares.size());
  decoding_ =
      !under_way && std::ranges::all_of(shares, [](const Share& share) { return share.sequence->uncomputed() == 1; });
  for (std::size_t i = 0; i < shares.size(); ++i) {
    Slot& slot = slots[i];
    const Job& job = *shares[i].sequence->job;
    slot.sequence = shares[i].sequence;
    slot.job_size = job.size();
    slot.room = std::min(
        {most, job.end_size - job.size() - 1, forced_length_.value_or(most), job.request.most_drafted.value_or(most)});
    slot.checked = {};
    for (Draft* draft : {&slot.from_text, &slot.from_model}) {
      draft->tokens.clear();
      draft->clues.clear();
    }
  }
  if (!decoding_ || most == 0 || take_dictation(slots, most)) return;
  for (Slot& slot : slots) look_up(slot);
  if (model_) ask_model(slots, most);
  choose(slots, most);
}

// A dictated answer is a draft that cannot be wrong, so it gets all the room. Returns whether there is one.
bool Speculator::take_dictation(std::span<Slot> slots, int most) {
  int left = most;
  for (Slot& slot : slots) {
    const Job& job = *slot.sequence->job;
    if (job.request.dictated.empty() || slot.room <= 0) continue;
    const int length = sequences_->room_ahead(*slot.sequence, std::min(slot.room, left));
    slot.checked = job.dictated_from(job.size()).first(length);
    left -= length;
  }
  return left < most;
}

void Speculator::look_up(Slot& slot) const {
  Job& job = *slot.sequence->job;
  const std::optional<TextLookup::Match> match = job.lookup.find(job.request.prompt);
  Draft& draft = slot.from_text;
  for (int i = 0; match && i < slot.room; ++i) {
    // A match that runs into the draft itself is a text that goes round in a loop.
    const int from = match->next + i;
    if (from < job.size() && job.request.prompt[from] < 0) break;  // an image
    draft.tokens.push_back(from < job.size() ? job.request.prompt[from] : draft.tokens[from - job.size()]);
    draft.clues.push_back({match->copied ? Clue::Source::copy : Clue::Source::match, match->length + i});
  }
}

bool Speculator::needs_model(Slot& slot, int sequences, int most, bool may_catch_up) {
  const Job& job = *slot.sequence->job;
  const ModelDrafter::Task task{slot.sequence, &slot.from_model};
  const Outlook outlook{.sequences = sequences,
                        .room = std::min(slot.room, divide_up(most, sequences)),
                        .unread = model_->unread(task),
                        .to_come = job.end_size - job.size()};
  if (slot.from_model.size() >= outlook.room) return false;
  const bool wanted = forced_length_ ||
                      (slot.from_model.size() > 0 ? policy_.draws_another(outlook, slot.from_model.clues)
                                                  : may_catch_up && policy_.calls_model(outlook, slot.from_text.clues));
  return wanted && model_->prepare(task);
}

// The sequences share the draft model's passes, and each drops out when going on would not pay.
void Speculator::ask_model(std::span<Slot> slots, int most) {
  drawing_.clear();
  for (Slot& slot : slots) drawing_.push_back(&slot);
  for (int read = 0;;) {
    std::erase_if(drawing_, [&](Slot* slot) {
      return !needs_model(*slot, static_cast<int>(slots.size()), most, read < most_read_at_once);
    });
    if (drawing_.empty()) return;
    tasks_.clear();
    for (Slot* slot : drawing_) tasks_.push_back({slot->sequence, &slot->from_model});
    const Clock::time_point start = Clock::now();
    const int tokens = model_->advance(tasks_, *sampler_);
    policy_.note_model_pass(tokens, cost(Pass::draft_model, start));
    read += tokens;
  }
}

void Speculator::choose(std::span<Slot> slots, int most) {
  offers_.clear();
  for (Slot& slot : slots) {
    const bool by_model =
        forced_length_ ? model_.has_value()
                       : policy_.expected_tokens(slot.from_model.clues) > policy_.expected_tokens(slot.from_text.clues);
    slot.chosen = by_model ? &slot.from_model : &slot.from_text;
    offers_.push_back({slot.chosen->clues, slot.chosen->size()});
  }
  if (!forced_length_) policy_.choose(offers_, most);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const int length = sequences_->room_ahead(*slots[i].sequence, std::min(offers_[i].taken, most));
    slots[i].checked = std::span(slots[i].chosen->tokens).first(length);
    most -= length;
  }
}

double Speculator::cost(Pass pass, Clock::time_point start) const {
  const double measured = std::chrono::duration<double>(Clock::now() - start).count();
  return seconds_ ? seconds_(pass, measured) : measured;
}

double Speculator::run(Devices& devices, const graph::Batch& batch) {
  const Clock::time_point start = Clock::now();
  devices.run(batch);
  const double seconds = cost(Pass::model, start);
  if (decoding_) policy_.note_pass(static_cast<int>(batch.tokens.size()), seconds);
  return seconds;
}

// Returns how many were right.
int Speculator::score(const Draft& draft, std::span<const Token> answer) {
  int right = 0;
  for (; right < draft.size() && right < std::ssize(answer); ++right) {
    policy_.note_guess(draft.clues[right], draft.tokens[right] == answer[right]);
    if (draft.tokens[right] != answer[right]) break;
  }
  return right;
}

void Speculator::learn(std::size_t share, std::span<const Token> answer) {
  const Slot& slot = slots_[share];
  score(slot.from_text, answer);
  const int right = score(slot.from_model, answer);
  if (model_) model_->keep(slot.sequence->index, slot.job_size + right);
}

void Speculator::follow_caches() {
  if (!model_) return;
  for (const Sequence& sequence : sequences_->all()) {
    model_->keep(sequence.index, sequence.position());
  }
}

bool Speculator::drop_caches() {
  bool freed = false;
  for (const Sequence& sequence : sequences_->all()) freed |= model_ && model_->keep(sequence.index, 0);
  return freed;
}

}  // namespace snug::engine
