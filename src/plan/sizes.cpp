#include "plan/sizes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "backends/page_table.h"
#include "base/error.h"
#include "graph/attention.h"
#include "plan/calibration.h"
#include "plan/needs.h"

namespace snug::plan {
namespace {

constexpr std::array batches = {16, 32, 64, 128, 192, 256, 384, 512, 768, most_causal_batch};
constexpr int draft_batch_tokens = 64;

DraftSizes size_draft(const graph::Graph& draft, int parallel) {
  DraftSizes sizes{.batch_tokens = std::max(draft_batch_tokens, parallel),
                   .window = graph::window_of(draft),
                   .header = draft.header_bytes};
  const cpu::Footprint footprint(
      draft, {.limits = {.tokens = sizes.batch_tokens, .outputs = parallel}, .sequences = parallel});
  sizes.weights = footprint.fixed_weight_bytes();
  sizes.scratch = footprint.scratch_bytes() + footprint.ring_bytes(least_ring_slots);
  for (std::size_t stage = 0; stage < draft.stages.size(); ++stage) {
    sizes.weights += footprint.weight_bytes(stage);
    sizes.kv = sizes.kv + footprint.cache(stage);
  }
  return sizes;
}

}  // namespace

Bytes cache_bytes(const cpu::CacheBytes& layers, int tokens, int window_tokens) {
  using backends::pages_for;
  const Bytes paged = checked_add(checked_multiply(layers.page, pages_for(tokens)),
                                  checked_multiply(layers.window_page, pages_for(std::min(tokens, window_tokens))));
  return checked_add(paged, tokens > 0 ? layers.states : 0);
}

bool can_cache_in(const graph::Graph& model, gguf::Type kv_type) {
  try {
    cpu::check_kv_type(model, kv_type);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Sizes::Sizes(const graph::Graph& model, const Wishes& wishes)
    : model_(&model), parallel_(wishes.parallel), window_(graph::window_of(model)), kv_type_(wishes.kv_type) {
  if (wishes.draft != nullptr && wishes.draft_tokens > 0) {
    draft_ = size_draft(*wishes.draft, parallel_);
  } else if (wishes.draft_tokens > 0) {
    levels_.push_back({batches.front(), 0});
  }
  for (const int batch : batches) levels_.push_back({batch, std::min(wishes.draft_tokens, batch - 1)});
  // For an encoder's longest input the ladder goes on: 1536, 2048, 3072 and so on.
  for (auto batch = static_cast<unsigned>(batches.back());
       !model.causal && std::cmp_less(batch, model.trained_context);) {
    batch += std::bit_floor(batch) / 2;
    levels_.push_back({static_cast<int>(batch), 0});
  }
  count_weights();
  weigh_stages();
}

void Sizes::count_weights() {
  double bytes = 0;
  double work = 0;
  for (const graph::Weight& weight : model_->weights) {
    const double rows = static_cast<double>(weight.rows) * static_cast<double>(weight.experts.size());
    parameters_ += rows * weight.columns;
    bytes += rows * static_cast<double>(weight.row_bytes());
    work += rows * weight.columns * calibration::weight_work(weight.type);
  }
  bytes_per_weight_ = bytes / parameters_;
  work_per_weight_byte_ = work / bytes;
  for (const graph::Node& node : model_->nodes) {
    if (const auto* attention = std::get_if<graph::Attention>(&node.operation)) {
      const double products = static_cast<double>(attention->heads) * (attention->key_size + attention->value_size);
      const double numbers = static_cast<double>(attention->kv_heads) *
                             (attention->key_size + (attention->latent ? 0 : attention->value_size));
      const gguf::TypeInfo& type = gguf::info(kv_type_);
      work_per_kv_byte_ = calibration::attention_work * products / numbers * type.block_weights / type.block_bytes;
    }
    if (!std::holds_alternative<graph::Route>(node.operation)) continue;
    experts_ = (*model_)[node.inputs[0]].width;
    used_experts_ = (*model_)[node.outputs[0]].width;
  }
}

void Sizes::weigh_stages() {
  const cpu::Footprint& footprint = on_host(0, false);
  const std::vector<graph::Stage>& stages = model_->stages;
  for (const graph::WeightId id : stages.front().weights) {
    const graph::Weight& table = (*model_)[id];
    if (std::ranges::count(stages.back().weights, id) == 0) continue;
    tied_bytes_ = std::min(table.row_bytes() * table.rows, footprint.weight_bytes(0));
  }
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    const Bytes bytes = footprint.weight_bytes(stage);
    Load& load = stages_.emplace_back(Load{.kv = footprint.cache(stage)});
    if (stages[stage].kind == graph::StageKind::input) {
      load.tables = bytes - tied_bytes_;
    } else if (stages[stage].kind == graph::StageKind::experts) {
      load.experts = bytes;
    } else {
      load.dense = bytes + (stages[stage].kind == graph::StageKind::head ? tied_bytes_ : 0);
    }
    whole_ = {whole_.dense + load.dense, whole_.experts + load.experts, whole_.tables + load.tables,
              whole_.kv + load.kv};
  }
}

int Sizes::window_tokens(Extent extent) const {
  return plan::window_tokens(window_, parallel_, extent.context, extent.kv_tokens);
}

int Sizes::draft_window_tokens(Extent extent) const {
  return plan::window_tokens(draft_.window, parallel_, extent.context, extent.kv_tokens);
}

int Sizes::level_for(int batch_tokens) const {
  const int draft_tokens = std::min(levels_.back().draft_tokens, 1);
  const auto enough = [&](const Level& level) {
    return level.batch_tokens >= batch_tokens && level.draft_tokens >= draft_tokens;
  };
  return static_cast<int>(std::find_if(levels_.begin(), levels_.end() - 1, enough) - levels_.begin());
}

void Sizes::take_off_host(std::size_t stage, Load& load) const {
  load.dense -= stages_[stage].dense;
  load.experts -= stages_[stage].experts;
  load.kv = load.kv - stages_[stage].kv;
  if (model_->stages[stage].kind == graph::StageKind::head) load.tables += tied_bytes_;
}

graph::BatchLimits Sizes::limits(int level) const {
  return batch_limits({.parallel = parallel_,
                       .batch_tokens = levels_[level].batch_tokens,
                       .draft_tokens = levels_[level].draft_tokens});
}

const cpu::Footprint& Sizes::on_host(int level, bool feeds_cards) const {
  const cpu::Shape shape{
      .limits = limits(level), .kv_type = kv_type_, .feeds_cards = feeds_cards, .sequences = parallel_};
  return on_host_.try_emplace({level, feeds_cards}, *model_, shape).first->second;
}

const gpu::Footprint& Sizes::on_card(const gpu::Traits& traits, int level, bool borrows, Extent extent) const {
  const int gpu_window = round_up(window_tokens(extent), gpu::cell_step);
  const gpu::Shape shape{.limits = limits(level),
                         .kv_type = kv_type_,
                         .borrows = borrows,
                         .sequences = parallel_,
                         .window_tokens = gpu_window};
  const std::tuple key(traits.alignment, traits.max_allocation, traits.max_tensor, level, borrows, gpu_window);
  return on_cards_.try_emplace(key, *model_, traits, shape).first->second;
}

}  // namespace snug::plan
