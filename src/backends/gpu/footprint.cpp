#include "backends/gpu/footprint.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "backends/gpu/scratch_layout.h"
#include "backends/state_table.h"
#include "graph/state.h"

namespace snug::gpu {
namespace {

constexpr Bytes most_borrowed_bytes = 64 * MiB;
constexpr Bytes half_bytes = 2;
constexpr int tile_rows = 128;  // kernels are fastest on whole tiles

struct Buffers {
  Bytes total = 0;
  Bytes largest = 0;
};

Buffers pack(std::span<const Bytes> sizes, Bytes limit) {
  Buffers buffers;
  while (!sizes.empty()) {
    Bytes size = 0;
    for (std::size_t count = count_fitting(sizes, limit); count > 0; --count, sizes = sizes.subspan(1))
      size += sizes[0];
    buffers.total += charged(size);
    buffers.largest = std::max(buffers.largest, size);
  }
  return buffers;
}

InputLayout lay_out_inputs(const graph::Graph& model, graph::BatchLimits limits, Bytes alignment) {
  InputLayout at;
  at.positions = round_up(sizeof(float) * divisors_per_rope * ropes_of(model).size(), alignment);
  at.coordinates = at.positions + round_up(sizeof(std::int32_t) * limits.tokens, alignment);
  at.cells = at.coordinates + round_up(4 * sizeof(std::int32_t) * limits.tokens, alignment);
  at.window_cells = at.cells + round_up(sizeof(std::int64_t) * limits.tokens, alignment);
  at.output_rows = at.window_cells + round_up(sizeof(std::int64_t) * limits.tokens, alignment);
  at.mask = at.output_rows + round_up(sizeof(std::int32_t) * limits.outputs, alignment);
  return at;
}

BorrowLayout lay_out_borrowed(const graph::Graph& model, Bytes limit, Bytes alignment) {
  Bytes matrix = 0;
  Bytes bias = 0;
  for (std::size_t id = 0; id < model.weights.size(); ++id) {
    const graph::Weight& weight = model.weights[id];
    if (weight.use == graph::Use::vector)
      bias = std::max<Bytes>(bias, round_up(sizeof(float) * weight.columns, alignment));
    if (weight.use != graph::Use::matrix) continue;
    matrix = std::max(matrix, cut(model, static_cast<graph::WeightId>(id), limit, alignment)[0].size);
  }
  return {matrix, matrix + bias};
}

}  // namespace

int capacity_for(int cells, int most) {
  // 256, 512, 768, 1024, 1536, 2048, 3072 and so on.
  const auto steps = static_cast<unsigned>(divide_up(std::clamp(cells, 1, std::max(most, 1)), cell_step));
  const unsigned rounded = round_up(steps, std::max(std::bit_floor(steps) / 2, 1U));
  return std::min(static_cast<int>(rounded) * cell_step, round_up(std::max(most, 1), cell_step));
}

std::vector<graph::WeightId> matrices_of(const graph::Node& node) {
  std::vector<graph::WeightId> matrices;
  if (const auto* matmul = std::get_if<graph::Matmul>(&node.operation)) {
    for (const graph::Linear& linear : matmul->linears) matrices.push_back(linear.matrix);
  } else if (const auto* gated = std::get_if<graph::GatedMatmul>(&node.operation)) {
    if (gated->gate) matrices.push_back(gated->gate->matrix);
    matrices.push_back(gated->up.matrix);
  } else if (const auto* experts = std::get_if<graph::ExpertGatedMatmul>(&node.operation)) {
    matrices = {experts->gate, experts->up};
  } else if (const auto* down = std::get_if<graph::ExpertMatmul>(&node.operation)) {
    matrices = {down->matrix};
  } else if (const auto* by_head = std::get_if<graph::HeadMatmul>(&node.operation)) {
    matrices = {by_head->matrix};
  }
  return matrices;
}

std::vector<const graph::Node*> ropes_of(const graph::Graph& model) {
  std::vector<const graph::Node*> ropes;
  for (const graph::Node& node : std::span(model.nodes).first(model.stages[0].end_node)) {
    if (std::holds_alternative<graph::RopeAngles>(node.operation)) ropes.push_back(&node);
  }
  return ropes;
}

Bytes tensor_bytes(gguf::Type type, int columns, Bytes rows, Bytes alignment) {
  constexpr int kernel_columns = 512;
  const int padding = gguf::info(type).block_weights > 1 ? round_up(columns, kernel_columns) - columns : 0;
  return round_up(gguf::byte_size(type, columns) * rows + gguf::byte_size(type, padding), alignment);
}

std::vector<Slice> cut(const graph::Graph& model, graph::WeightId weight, Bytes limit, Bytes alignment) {
  const graph::Weight& whole = model[weight];
  const gguf::Type type = whole.use == graph::Use::vector ? gguf::Type::f32 : whole.type;
  const auto size_of = [&](int rows) {
    return tensor_bytes(type, whole.columns, whole.experts.size() * rows, alignment);
  };
  int length = whole.rows;
  if (size_of(length) > limit) {
    const Bytes room = left_of(limit, size_of(0) + alignment);
    const int most =
        std::max(1, static_cast<int>(room / (gguf::byte_size(type, whole.columns) * whole.experts.size())));
    const int step = std::min(tile_rows, static_cast<int>(std::bit_floor(static_cast<unsigned>(most))));
    length = round_up(divide_up(whole.rows, divide_up(whole.rows, most / step * step)), step);
  }
  std::vector<Slice> slices;
  for (int first = 0; first < whole.rows; first += length) {
    const int rows = std::min(length, whole.rows - first);
    slices.push_back({weight, first, rows, size_of(rows)});
  }
  return slices;
}

std::vector<Slice> cut(const graph::Graph& model, const graph::Stage& stage, Bytes limit, Bytes alignment) {
  std::vector<Slice> slices;
  for (const graph::WeightId weight : stage.weights) {
    std::ranges::copy(cut(model, weight, limit, alignment), std::back_inserter(slices));
  }
  return slices;
}

std::size_t count_fitting(std::span<const Bytes> sizes, Bytes limit) {
  std::size_t count = 1;
  for (Bytes total = sizes[0]; count < sizes.size() && total + sizes[count] <= limit; ++count) total += sizes[count];
  return count;
}

Footprint::Footprint(const graph::Graph& model, const Traits& traits, const Shape& shape)
    : traits_(traits), shape_(shape), inputs_(lay_out_inputs(model, shape.limits, traits.alignment)) {
  const auto cache_columns = [](const StageSizes& stage) { return stage.key_columns + stage.value_columns; };
  for (const graph::Stage& stage : model.stages) stages_.push_back(size_stage(model, stage));
  for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
    std::size_t& widest = widest_caches_[stages_[stage].has_window ? 1 : 0];
    if (cache_columns(stages_[stage]) > cache_columns(stages_[widest])) widest = stage;
  }
  if (shape.borrows) {
    const Bytes limit = std::min({most_borrowed_bytes, traits.max_tensor, traits.max_allocation / 2});
    borrowed_ = lay_out_borrowed(model, limit, traits.alignment);
  }
  values_ = lay_out_values(model, shape.limits, traits.alignment,
                           [&](const graph::Node& node) { return work_bytes(model, node); });
}

Footprint::StageSizes Footprint::size_stage(const graph::Graph& model, const graph::Stage& stage) const {
  StageSizes result;
  std::vector<Bytes> sizes;
  for (const Slice& slice : cut(model, stage, tensor_limit(), traits_.alignment)) sizes.push_back(slice.size);
  const Buffers buffers = pack(sizes, traits_.max_allocation);
  result.weight_bytes = buffers.total;
  result.slot_bytes = round_up(graph::state_shape(model, stage).bytes(), traits_.alignment);
  const Buffers states =
      pack(std::vector(backends::state_slots(shape_.sequences), result.slot_bytes), traits_.max_allocation);
  result.state_bytes = states.total;
  result.largest_buffer = std::max(buffers.largest, states.largest);
  for (std::size_t node = stage.first_node; node < stage.end_node; ++node) {
    if (const auto* attention = std::get_if<graph::Attention>(&model.nodes[node].operation)) {
      result.has_window = attention->window > 0;
      result.key_columns = attention->kv_heads * attention->key_size;
      result.value_columns = attention->latent ? 0 : attention->kv_heads * attention->value_size;
    }
  }
  return result;
}

Bytes Footprint::work_bytes(const graph::Graph& model, const graph::Node& node) const {
  const graph::Value& output = model[node.outputs[0]];
  const auto room_for = [&](Bytes width) {
    return round_up(sizeof(float) * width * graph::most_rows(output, shape_.limits), traits_.alignment);
  };
  if (const auto* route = std::get_if<graph::Route>(&node.operation)) {
    return room_for(1) +
           room_for(model[node.inputs[0]].width) * (1 + (route->bias ? 1 : 0) + (route->groups > 1 ? 5 : 0));
  }
  if (std::holds_alternative<graph::HeadMatmul>(node.operation)) return room_for(output.width);
  if (const auto* pick = std::get_if<graph::Pick>(&node.operation)) {
    return std::ranges::count(pick->pieces, 0, &graph::Pick::Piece::stride) > 0 ? room_for(output.width) : 0;
  }
  if (std::holds_alternative<graph::Gate>(node.operation)) return room_for(model[node.inputs[1]].width);
  if (const auto* convolve = std::get_if<graph::Convolve>(&node.operation)) {
    return round_up(sizeof(float) * output.width * (shape_.limits.tokens + convolve->taps), traits_.alignment);
  }
  if (const auto* rule = std::get_if<graph::DeltaRule>(&node.operation)) {
    return lay_out_delta_work(*rule, shape_.limits.tokens, traits_.alignment).size;
  }

  const std::vector<graph::WeightId> matrices = matrices_of(node);
  Bytes product = 0;
  for (const graph::WeightId matrix : matrices) {
    // Room for the longest slice of any cut, since a matrix that the card refuses is cut further.
    const int rows = model[matrix].rows;
    const Bytes experts_used = node.inputs.size() > 1 ? model[node.inputs[1]].width : 1;
    product = std::max(product, room_for(experts_used * std::min(rows, round_up(divide_up(rows, 2), tile_rows))));
  }
  const bool gated = matrices.size() == 2 && node.outputs.size() == 1;
  return (gated ? room_for(output.width) : 0) + product;
}

Bytes Footprint::weight_bytes(std::size_t stage) const { return stages_[stage].weight_bytes; }

int Footprint::window_cells(int capacity) const {
  return std::min(capacity, round_up(shape_.window_tokens, cell_step));
}

int Footprint::cache_cells(std::size_t stage, int capacity) const {
  return stages_[stage].has_window ? window_cells(capacity) : capacity;
}

std::array<Bytes, 2> Footprint::kv_tensor_bytes(std::size_t stage, int capacity) const {
  const int cells = cache_cells(stage, capacity);
  return {tensor_bytes(shape_.kv_type, stages_[stage].key_columns, cells, traits_.alignment),
          tensor_bytes(shape_.kv_type, stages_[stage].value_columns, cells, traits_.alignment)};
}

Bytes Footprint::kv_bytes(std::size_t stage, int capacity) const {
  const auto [keys, values] = kv_tensor_bytes(stage, capacity);
  return state_bytes(stage) +
         std::max(charged(keys + values), keys + values > traits_.max_allocation ? charged(keys) + charged(values) : 0);
}

Bytes Footprint::spare_kv_bytes(int capacity) const {
  return std::max(kv_bytes(widest_caches_[0], capacity), kv_bytes(widest_caches_[1], capacity)) -
         charged(guest_cache_bytes(capacity));
}

Bytes Footprint::guest_cache_bytes(int capacity) const {
  Bytes size = 0;
  for (const std::size_t stage : widest_caches_) {
    const auto [keys, values] = kv_tensor_bytes(stage, capacity);
    size = std::max(size, keys + values);
  }
  return shape_.borrows && size <= tensor_limit() ? size : 0;
}

Bytes Footprint::mask_bytes(int tokens, int cells) const {
  return round_up(half_bytes * tokens * cells, traits_.alignment);
}

std::vector<Bytes> Footprint::state_slot_bytes(std::size_t stage) const {
  return std::vector(backends::state_slots(shape_.sequences), stages_[stage].slot_bytes);
}

Bytes Footprint::input_bytes(int capacity) const {
  return inputs_.mask + mask_bytes(shape_.limits.tokens, capacity) +
         mask_bytes(shape_.limits.tokens, window_cells(capacity));
}

Bytes Footprint::scratch_bytes(int capacity) const {
  // CUDA's attention expands one layer's quantised cache to F16, in a pool of its own.
  const auto as_halves = [&](std::size_t stage) {
    return half_bytes * cache_cells(stage, capacity) * (stages_[stage].key_columns + stages_[stage].value_columns);
  };
  const Bytes expanded =
      shape_.kv_type == gguf::Type::f16 ? 0 : std::max(as_halves(widest_caches_[0]), as_halves(widest_caches_[1]));
  return charged(values_.size) + charged(input_bytes(capacity)) + charged(borrowed_.size) +
         charged(guest_cache_bytes(capacity)) + expanded;
}

Bytes Footprint::largest_allocation(std::size_t stage, int capacity) const {
  return std::max({stages_[stage].largest_buffer,
                   pack(kv_tensor_bytes(stage, capacity), traits_.max_allocation).largest, values_.size,
                   input_bytes(capacity), borrowed_.size});
}

}  // namespace snug::gpu
