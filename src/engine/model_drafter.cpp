#include "engine/model_drafter.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/page_table.h"
#include "base/error.h"
#include "plan/needs.h"

namespace snug::engine {
namespace {

float probability(std::span<const float> logits, float best, Token token) {
  constexpr float negligible = -12;
  float total = 0;
  for (const float logit : logits) {
    if (logit - best > negligible) total += std::exp(logit - best);
  }
  return std::exp(logits[token] - best) / total;
}

}  // namespace

ModelDrafter::ModelDrafter(DraftModel model, int vocabulary, const plan::Plan& plan, cpu::ThreadPool& pool,
                           memory::Ledger& ledger, const Progress& progress)
    : model_(std::move(model)),
      shared_vocabulary_(std::min(vocabulary, model_.graph->vocabulary)),
      context_(model_.graph->learned_positions ? model_.graph->trained_context : plan.context),
      batch_tokens_(plan.draft_batch_tokens),
      pool_pages_(backends::pages_for(plan.kv_tokens)),
      devices_(*model_.graph, model_.files, plan::draft_plan(plan, *model_.graph), pool, ledger),
      read_(static_cast<std::size_t>(plan.parallel)) {
  tokens_.reserve(static_cast<std::size_t>(batch_tokens_));
  runs_.reserve(read_.size());
  output_rows_.reserve(read_.size());
  devices_.load(progress);
}

bool ModelDrafter::prepare(Task task) {
  const int index = task.sequence->index;
  if (read_[index] + unread(task) > context_) return false;
  const int tokens = read_[index] + std::min(unread(task), batch_tokens_);
  const int settled = std::min(read_[index], task.sequence->job->size());
  devices_.mark(index, {settled, task.sequence->prompt_end, task.sequence->fork});
  int pages = backends::pages_for(tokens) - devices_.cache_pages(index);
  if (pages <= 0) return true;
  for (int sequence = 0; sequence < std::ssize(read_); ++sequence) pages += devices_.cache_pages(sequence);
  if (pages > pool_pages_) return false;
  try {
    devices_.resize_cache(index, tokens);
  } catch (const Error& error) {
    if (error.failure() != Failure::memory) throw;
    return false;
  }
  return true;
}

int ModelDrafter::advance(std::span<const Task> tasks, Sampler& sampler) {
  tokens_.clear();
  runs_.clear();
  output_rows_.clear();
  for (const Task task : tasks) {
    const Job& job = *task.sequence->job;
    const int first = read_[task.sequence->index];
    const int count = std::min(unread(task), batch_tokens_ - static_cast<int>(tokens_.size()));
    if (count == 0) break;
    runs_.push_back({task.sequence->index, first, static_cast<int>(tokens_.size()), count});
    for (int position = first; position < first + count; ++position) {
      const int ahead = position - job.size();
      const Token token = ahead < 0 ? job.request.prompt[position] : task.draft->tokens[ahead];
      // Any stand-in will do for a token that it does not know: at worst, the drafts are wrong.
      tokens_.push_back(token >= 0 && token < shared_vocabulary_ ? token : 0);
    }
    if (count == unread(task)) output_rows_.push_back(static_cast<int>(tokens_.size()) - 1);
  }
  devices_.run({tokens_, runs_, output_rows_});

  int output = 0;
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    read_[runs_[i].sequence] += runs_[i].rows;
    if (unread(tasks[i]) == 0) draw(tasks[i], devices_.logits(output++).first(shared_vocabulary_), sampler);
  }
  return static_cast<int>(tokens_.size());
}

// With the request's own seed, the two models draw alike wherever their probabilities are alike.
void ModelDrafter::draw(Task task, std::span<const float> logits, Sampler& sampler) const {
  float best = -std::numeric_limits<float>::infinity();
  for (const float logit : logits) best = std::max(best, logit);
  Token token = 0;
  Clue clue{Clue::Source::model};
  if (std::isfinite(best)) {  // or else the draft model is damaged, which need not end the answer
    Job& job = *task.sequence->job;
    token = sampler.sample(logits, Supposed(job, task.draft->tokens).tokens(), job.request.sampling);
    clue.strength = static_cast<int>(10 * probability(logits, best, token));
  }
  task.draft->tokens.push_back(token);
  task.draft->clues.push_back(clue);
}

bool ModelDrafter::keep(int sequence, int tokens) {
  if (tokens < read_[sequence]) read_[sequence] = devices_.resumable(sequence, tokens);
  if (devices_.cache_pages(sequence) == backends::pages_for(read_[sequence])) return false;
  devices_.resize_cache(sequence, read_[sequence]);
  return true;
}

}  // namespace snug::engine
