#include "engine/pooler.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "plan/needs.h"

namespace snug::engine {

using graph::Pooling;
using graph::Purpose;

Pooler::Pooler(const graph::Graph& model, const plan::Plan& plan, memory::Ledger& ledger)
    : model_(&model),
      reservation_(ledger.reserve(memory::Tag::scratch, plan::pooling_bytes(model, plan.parallel))),
      gathered_(plan::pooling_bytes(model, plan.parallel) / sizeof(float)) {
  SNUG_ASSERT(model.causal || plan.batch_tokens >= plan.context);
  pieces_.reserve(static_cast<std::size_t>(plan.parallel));
}

void Pooler::check(const Request& request) const {
  const bool scores = model_->purpose == Purpose::scores;
  if (scores != (request.output == Output::score)) {
    fail(Failure::usage, "{}",
         scores ? "this model is a reranker, and gives only scores" : "this model is no reranker");
  }
  if (request.output == Output::answer && model_->purpose != Purpose::answers) {
    fail(Failure::usage, "this model gives embeddings, and does not answer");
  }
}

void Pooler::prepare(Job& job) const {
  job.whole = !model_->causal;
  job.reuses = model_->causal && model_->pooling == Pooling::last;
}

void Pooler::ask(std::span<const Share> shares, std::span<const graph::Run> runs, std::vector<int>& output_rows) {
  pieces_.clear();
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const Job& job = *shares[i].sequence->job;
    if (!is_pooled(job)) continue;
    const graph::Run& run = runs[i];
    const bool last = run.first_position + run.rows == job.size();
    pieces_.push_back({job.request.id, run, last, static_cast<int>(output_rows.size())});
    if (model_->pooling == Pooling::first && run.first_position == 0) output_rows.push_back(run.first_row);
    if (model_->pooling == Pooling::last && last) output_rows.push_back(run.first_row + run.rows - 1);
  }
}

// Returns the result, if the piece is the last.
std::span<const float> Pooler::take_in(const Piece& piece, const Devices& devices) {
  if (model_->pooling == Pooling::last) return piece.last ? devices.pooled(piece.output) : std::span<const float>();
  const graph::Run& run = piece.run;
  const auto width = static_cast<std::size_t>((*model_)[model_->pooled].width);
  const std::span<float> own = std::span(gathered_).subspan(width * run.sequence, width);
  if (model_->pooling == Pooling::first) {
    if (run.first_position == 0) std::ranges::copy(devices.pooled(piece.output), own.begin());
    return own;
  }
  // Row by row, so that the sum does not depend on how the prompt was cut.
  if (run.first_position == 0) std::ranges::fill(own, 0.0F);
  for (int row = run.first_row; row < run.first_row + run.rows; ++row) {
    std::ranges::transform(own, devices.pooled(row), own.begin(), std::plus());
  }
  if (piece.last) {
    for (float& sum : own) sum /= static_cast<float>(run.first_position + run.rows);
  }
  return own;
}

void Pooler::gather(const Devices& devices, std::span<Event> events) {
  for (const Piece& piece : pieces_) {
    const std::span<const float> result = take_in(piece, devices);
    if (!piece.last) continue;
    Event& event = *std::ranges::find(events, piece.id, &Event::id);
    event.pooled = result;
    event.finish = Finish::stop;
  }
}

}  // namespace snug::engine
