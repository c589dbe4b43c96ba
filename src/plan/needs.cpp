#include "plan/needs.h"

#include <algorithm>

#include "backends/cpu/footprint.h"
#include "backends/page_table.h"
#include "base/token.h"

namespace snug::plan {
namespace {

// The allowance for what no ledger sees, set by measuring. See docs/memory.md.
constexpr Bytes process_bytes = 30 * MiB;  // code, libraries and heaps of the command and its worker
constexpr Bytes thread_bytes = 192 * KiB;  // a stack, with the kernels' tiles on it
constexpr Bytes header_copies = 3;         // the header as read, and the tokenizer's tables
constexpr Bytes bytes_per_table_byte = 512;

}  // namespace

graph::BatchLimits batch_limits(const Plan& plan) {
  return {.tokens = plan.batch_tokens, .outputs = std::min(plan.parallel + plan.draft_tokens, plan.batch_tokens)};
}

Bytes sampler_bytes(const graph::Graph& model) { return Bytes{12} * model.vocabulary; }

Bytes request_bytes(const Plan& plan) { return 2 * sizeof(Token) * plan.parallel * plan.context + 1 * MiB; }

Needs::Needs(const graph::Graph& model, graph::BatchLimits limits) : model_(&model) {
  const cpu::Footprint footprint(model, {limits});
  weights_ = footprint.fixed_weight_bytes();
  for (std::size_t stage = 0; stage < model.stages.size(); ++stage) {
    weights_ += footprint.weight_bytes(stage);
    kv_page_ += footprint.kv_page_bytes(stage);
  }
  scratch_ = footprint.scratch_bytes();
  slot_ = footprint.ring_bytes(1);
}

DevicePlan Needs::on_cpu(const Plan& plan) const {
  DevicePlan device{.name = "cpu", .kind = DeviceKind::cpu, .layers = model_->layers};
  device.weights = weights_;
  device.kv = checked_multiply(kv_page_, divide_up(plan.kv_tokens, backends::page_tokens));
  device.scratch = scratch_ + slot_ * plan.ring_slots + sampler_bytes(*model_) + request_bytes(plan);
  const Bytes page_tables = device.total() / bytes_per_table_byte;
  device.overhead = process_bytes + thread_bytes * plan.threads + header_copies * model_->header_bytes + page_tables;
  device.largest_allocation = std::max({weights_, kv_page_, scratch_});
  device.peak = device.total() - device.overhead;
  return device;
}

}  // namespace snug::plan
