#include "engine/pipeline.h"

#include <algorithm>
#include <cmath>

#include "engine/devices.h"
#include "graph/attention.h"
#include "graph/liveness.h"
#include "graph/state.h"
#include "plan/spread.h"

namespace snug::engine {
namespace {

constexpr int parcel_step = 16;  // the kernels like whole tiles

bool may_part_before(const graph::Batch& batch, int row) {
  const graph::Run& run = *std::prev(std::ranges::upper_bound(batch.runs, row - 1, {}, &graph::Run::first_row));
  if (row == run.first_row + run.rows) return true;
  const int position = run.first_position + row - run.first_row;
  return std::ranges::count(batch.output_rows, row - 1) == 0 &&
         (batch.sights.empty() || batch.sights[row - 1].last_seen < position);
}

graph::BatchLimits pass_limits(const plan::Plan& plan) {
  return {.tokens = plan.spread->pass_tokens, .outputs = plan.parallel + plan.draft_tokens};
}

// The tokens of a parcel, for a pass that has so many. The more parcels, the less the hosts wait for each other at the
// start and at the end, and the more often they read their weights.
int parcel_tokens_for(int tokens, const plan::Spread& spread) {
  const double best = std::sqrt(1.0 * tokens * spread.overhead_tokens / static_cast<double>(spread.shares.size()));
  return std::min(round_up(static_cast<int>(std::ceil(best)), parcel_step), spread.parcel_tokens);
}

// Where the parcel that starts at this row ends. An image that is seen whole, or a token and its draft, stay together.
int parcel_end(const graph::Batch& batch, int first_row, int tokens) {
  const int wanted = std::min(first_row + tokens, static_cast<int>(batch.tokens.size()));
  int end = wanted;
  while (end > first_row && !may_part_before(batch, end)) --end;
  if (end > first_row) return end;
  for (end = wanted; !may_part_before(batch, end);) ++end;
  return end;
}

}  // namespace

Pipeline::Gathered::Gathered(const graph::Graph& model, graph::ValueId id, graph::BatchLimits limits)
    : rows(model[id].rows),
      width(static_cast<std::size_t>(model[id].width)),
      numbers(width * graph::most_rows(model[id], limits)) {}

Pipeline::Pipeline(Circuit& circuit, Devices& devices, const graph::Graph& model, const plan::Plan& plan)
    : circuit_(&circuit),
      devices_(&devices),
      spread_(plan.spread),
      may_trail_(graph::window_of(model) == 0 && !graph::is_recurrent(model) &&
                 model[model.pooled].rows != graph::Rows::tokens),
      logits_(model, model.logits, pass_limits(plan)),
      pooled_(model, model.pooled, pass_limits(plan)) {}

int Pipeline::send(const graph::Batch& batch, int first_row, int tokens) {
  const int end = parcel_end(batch, first_row, tokens);
  SNUG_ASSERT(end - first_row <= spread_->parcel_tokens);
  outgoing_.tokens.assign(batch.tokens.begin() + first_row, batch.tokens.begin() + end);
  outgoing_.sights.clear();
  if (!batch.sights.empty()) outgoing_.sights.assign(batch.sights.begin() + first_row, batch.sights.begin() + end);
  outgoing_.runs.clear();
  for (const graph::Run& run : batch.runs) {
    const int from = std::max(run.first_row, first_row);
    const int rows = std::min(run.first_row + run.rows, end) - from;
    if (rows <= 0) continue;
    outgoing_.runs.push_back(
        {run.sequence, run.first_position + from - run.first_row, from - first_row, rows, run.second_text});
  }
  circuit_->send(outgoing_.encode(devices_->look_up(outgoing_.batch()), buffer_));
  outgoing_.steps.clear();
  return end;
}

void Pipeline::finish(const graph::Batch& batch, int first_row, std::string_view rows) {
  const int tokens = static_cast<int>(incoming_.tokens.size());
  output_rows_.clear();
  outputs_.clear();
  for (int output = 0; output < std::ssize(batch.output_rows); ++output) {
    const int row = batch.output_rows[output] - first_row;
    if (row < 0 || row >= tokens) continue;
    output_rows_.push_back(row);
    outputs_.push_back(output);
  }
  const auto [logits, pooled] = devices_->run_on(incoming_.batch(output_rows_), rows);
  for (const auto& [into, from] : {std::pair(&logits_, logits), std::pair(&pooled_, pooled)}) {
    const bool by_token = into->rows == graph::Rows::tokens;
    for (int row = 0; row < (by_token ? tokens : std::ssize(outputs_)); ++row) {
      const int place = by_token ? first_row + row : outputs_[row];
      std::copy_n(from + into->width * row, into->width, &into->numbers[into->width * place]);
    }
  }
}

void Pipeline::catch_up() {
  for (; trailing_ > 0; --trailing_) finish({}, 0, incoming_.decode(circuit_->receive()));
}

void Pipeline::send_ahead(const graph::Batch& batch) {
  catch_up();
  send(batch, 0, spread_->parcel_tokens);
  ++ahead_;
}

void Pipeline::forget_ahead() {
  for (; ahead_ > 0; --ahead_) circuit_->receive();
}

void Pipeline::run(const graph::Batch& batch) {
  const int tokens = static_cast<int>(batch.tokens.size());
  if (ahead_ > 0) {
    --ahead_;
    const std::string_view rows = incoming_.decode(circuit_->receive());
    SNUG_ASSERT(std::ranges::equal(incoming_.tokens, batch.tokens));
    return finish(batch, 0, rows);
  }
  const int size = parcel_tokens_for(tokens, *spread_);
  const bool trails = may_trail_ && batch.output_rows.empty();
  // One for each host to work on, and one on the wire to each.
  const int most_under_way = static_cast<int>(spread_->shares.size()) + 2;
  int under_way = trailing_;
  int sent = 0;
  for (; under_way < most_under_way && sent < tokens; ++under_way) sent = send(batch, sent, size);
  for (int done = 0; under_way > 0 && !(trails && sent == tokens);) {
    const std::string_view rows = incoming_.decode(circuit_->receive());
    if (sent < tokens) {
      sent = send(batch, sent, size);
    } else {
      --under_way;
    }
    if (trailing_ > 0) {
      --trailing_;
      finish({}, 0, rows);
    } else {
      finish(batch, done, rows);
      done += static_cast<int>(incoming_.tokens.size());
    }
  }
  trailing_ = under_way;
}

void Pipeline::rest() {
  catch_up();
  circuit_->check();
  if (outgoing_.steps.empty()) return;
  circuit_->send(Parcel{outgoing_.steps}.encode({}, buffer_));
  outgoing_.steps.clear();
}

}  // namespace snug::engine
