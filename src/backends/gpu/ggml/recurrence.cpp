#include "backends/gpu/ggml/recurrence.h"

#include <cmath>
#include <vector>

#include "backends/gpu/scratch_layout.h"

namespace snug::gpu {
namespace {

// Up to ggml 0.12 it takes a state as one row. Later it takes a matrix for each head, and how many states to return.
template <class... Tensor>
ggml_tensor* gated_delta_net(ggml_context* context, ggml_tensor* state, Tensor*... inputs) {
  if constexpr (requires { ggml_gated_delta_net(context, inputs..., state, 1); }) {
    using Function = ggml_tensor*(ggml_context*, Tensor * ..., ggml_tensor*, std::int64_t);
    return reinterpret_cast<Function*>(ggml().gated_delta_net)(context, inputs..., state, 1);
  } else {
    using Function = ggml_tensor*(ggml_context*, Tensor * ..., ggml_tensor*);
    state = ggml().reshape_3d(context, state, state->ne[0] * state->ne[1] * state->ne[2], 1, 1);
    return reinterpret_cast<Function*>(ggml().gated_delta_net)(context, inputs..., state);
  }
}

}  // namespace

LayerStates::LayerStates(Device& device, const Footprint& footprint, std::size_t stage, memory::Ledger& ledger)
    : reservation_(ledger.reserve(memory::Tag::kv, footprint.state_bytes(stage))) {
  const std::vector<Bytes> sizes = footprint.state_slot_bytes(stage);
  pieces_ = device.allocate_pieces(sizes, footprint.traits().max_allocation, GGML_BACKEND_BUFFER_USAGE_ANY);
  if (pieces_.places.size() < sizes.size()) device.fail_refused(sizes[0]);
}

void LayerStates::read(int slot, std::span<float> into) const {
  ggml().backend_tensor_get(place(slot).bytes, into.data(), place(slot).offset, into.size_bytes());
}

void LayerStates::write(int slot, std::span<const float> from) {
  ggml().backend_tensor_set(place(slot).bytes, from.data(), place(slot).offset, from.size_bytes());
}

// With these sizes each row and each part of a state is also aligned, as Vulkan's kernels need.
bool has_kernels(const graph::StateShape& shape) {
  if (shape.numbers() == 0) return true;
  return ggml().gated_delta_net != nullptr && shape.past_inputs == 3 && shape.key_size == shape.value_size &&
         (shape.key_size == 64 || shape.key_size == 128);
}

ggml_tensor* Recurrence::state_before(const backends::StateStep& step, Dimensions size, Bytes offset) const {
  if (step.from != backends::no_slot) return program.make(GGML_TYPE_F32, size, state(step.from) + offset);
  const Place place = state(step.to) + offset;
  return program.append(put(ggml().fill(program.context(), program.make(GGML_TYPE_F32, size, place), 0), place));
}

ggml_tensor* Recurrence::convolve(ggml_tensor* x, ggml_tensor* kernel) const {
  const Ggml& g = ggml();
  ggml_context* context = program.context();
  const Dimensions state_size = {shape.past_inputs, shape.channels, 1};
  kernel = program.append(g.reshape_3d(context, kernel, shape.past_inputs + 1, shape.channels, 1));
  for (const backends::StateStep& step : steps) {
    const Bytes start = x->nb[1] * step.first_row;
    ggml_tensor* fresh =
        g.permute(context, g.view_2d(context, x, shape.channels, step.rows, x->nb[1], start), 1, 0, 2, 3);
    ggml_tensor* inputs = program.append(put(g.concat(context, state_before(step, state_size, 0), fresh, 0), work));
    ggml_tensor* last =
        g.view_2d(context, inputs, shape.past_inputs, shape.channels, inputs->nb[1], sizeof(float) * step.rows);
    program.append(g.cpy(context, last, program.make(GGML_TYPE_F32, state_size, state(step.to))));
    program.append(put(g.silu(context, put(g.ssm_conv(context, inputs, kernel), output + start)), output + start));
  }
  return program.make(GGML_TYPE_F32, {shape.channels, x->ne[1], 1}, output);
}

ggml_tensor* Recurrence::delta_rule(const graph::DeltaRule& rule, ggml_tensor* heads, ggml_tensor* rates,
                                    ggml_tensor* fadings, ggml_tensor* decay, ggml_tensor* decay_bias) const {
  const Ggml& g = ggml();
  ggml_context* context = program.context();
  const int size = rule.key_size;
  const std::int64_t rows = heads->ne[1];
  const Bytes head_bytes = sizeof(float) * size;
  const DeltaWork at = lay_out_delta_work(rule, static_cast<int>(rows), alignment);

  // The kernel gives the value heads the key heads in turn, and divides the queries by the root of their size.
  int key_heads = rule.key_heads;
  ggml_tensor* unit = g.view_3d(context, heads, size, 2 * key_heads, rows, head_bytes, heads->nb[1], 0);
  unit = put(g.rms_norm(context, unit, rule.epsilon / static_cast<float>(size)), work);
  unit = program.append(put(g.scale(context, unit, 1 / std::sqrt(static_cast<float>(size))), work));
  if (!rule.tiled && key_heads < rule.value_heads) {
    const std::int64_t count = 2 * key_heads * rows;
    unit =
        g.repeat_4d(context, g.reshape_3d(context, unit, size, 1, count), size, rule.value_heads / key_heads, count, 1);
    program.append(put(unit, work + at.repeated));
    key_heads = rule.value_heads;
  }

  rates = program.append(put(g.sigmoid(context, rates), work + at.rates));
  fadings = put(g.softplus(context, put(g.add(context, fadings, decay_bias), work + at.fadings)), work + at.fadings);
  fadings = program.append(put(g.mul(context, fadings, decay), work + at.fadings));

  const Bytes matrices = sizeof(float) * shape.input_numbers();
  const int width = rule.value_heads * size;
  for (const backends::StateStep& step : steps) {
    const auto heads_in = [&](ggml_tensor* all, Bytes row_bytes, int first, int count) {
      return g.view_3d(context, all, size, count, step.rows, head_bytes, row_bytes,
                       row_bytes * step.first_row + head_bytes * first);
    };
    // A later step's rows are not aligned where they lie, so they are copied.
    const auto by_head = [&](ggml_tensor* all, Bytes spare) {
      ggml_tensor* some = g.view_3d(context, all, 1, rule.value_heads, step.rows, sizeof(float), all->nb[1],
                                    all->nb[1] * step.first_row);
      return step.first_row == 0 ? some : put(g.cont(context, some), work + spare);
    };
    const Bytes unit_row_bytes = 2 * key_heads * head_bytes;
    ggml_tensor* queries = heads_in(unit, unit_row_bytes, 0, key_heads);
    ggml_tensor* keys = heads_in(unit, unit_row_bytes, key_heads, key_heads);
    ggml_tensor* values = heads_in(heads, heads->nb[1], 2 * rule.key_heads, rule.value_heads);
    ggml_tensor* both = gated_delta_net(context, state_before(step, {size, size, shape.heads}, matrices), queries, keys,
                                        values, by_head(fadings, at.step_fadings), by_head(rates, at.step_rates));
    program.append(put(both, work + at.result));

    // The result is the step's rows, and then the state after them.
    const auto copy = [&](std::int64_t count, Bytes offset, Place to) {
      ggml_tensor* part = g.view_2d(context, both, count, 1, sizeof(float) * count, offset);
      program.append(g.cpy(context, part, program.make(GGML_TYPE_F32, {count, 1, 1}, to)));
    };
    copy(std::int64_t{width} * step.rows, 0, output + both->nb[1] * step.first_row);
    copy(std::int64_t{width} * size, both->nb[1] * step.rows, state(step.to) + matrices);
  }
  return program.make(GGML_TYPE_F32, {width, rows, 1}, output);
}

}  // namespace snug::gpu
