#include "backends/gpu/ggml/lowering.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backends/gpu/ggml/recurrence.h"
#include "backends/gpu/ggml/routing.h"
#include "backends/gpu/scratch_layout.h"

namespace snug::gpu {

// Most operations are appended at once, since the layout lets the next node overwrite their inputs. One that works in
// place waits for its reader, which brings a head's norm, its rotation and its store in the cache together.
class Lowering::Builder {
 public:
  Builder(const Lowering& lowering, PassShape shape, Operands& operands, Program& program, Place values, Place inputs)
      : model_(*lowering.model_),
        footprint_(*lowering.footprint_),
        shape_(std::move(shape)),
        operands_(operands),
        program_(program),
        context_(program.context()),
        values_(values) {
    const InputLayout& at = footprint_.inputs();
    for (const graph::Node* rope : ropes_of(model_)) {
      const Place place = inputs + (at.rope_divisors + sizeof(float) * divisors_per_rope * ropes_.size());
      ropes_[rope->outputs[0]] = {&std::get<graph::RopeAngles>(rope->operation),
                                  program.make(GGML_TYPE_F32, {divisors_per_rope, 1, 1}, place)};
    }
    positions_ = program.make(GGML_TYPE_I32, {shape_.tokens, 1, 1}, inputs + at.positions);
    coordinates_ = program.make(GGML_TYPE_I32, {std::int64_t{4} * shape_.tokens, 1, 1}, inputs + at.coordinates);
    output_rows_ = program.make(GGML_TYPE_I32, {std::max(shape_.outputs, 1), 1, 1}, inputs + at.output_rows);
    const auto pool_inputs = [&](int cells, Bytes cells_offset, Bytes mask_offset) {
      return PoolInputs{program.make(GGML_TYPE_I64, {shape_.tokens, 1, 1}, inputs + cells_offset),
                        program.make(GGML_TYPE_F16, {cells, shape_.tokens, 1}, inputs + mask_offset)};
    };
    full_ = pool_inputs(shape_.cells, at.cells, at.mask);
    if (shape_.window_cells == 0) return;
    window_ =
        pool_inputs(shape_.window_cells, at.window_cells, at.mask + footprint_.mask_bytes(shape_.tokens, shape_.cells));
  }

  void add_node(std::size_t index) {
    node_ = &model_.nodes[index];
    rows_ = shape_.rows(model_[node_->outputs[0]]);
    work_ = values_ + footprint_.values().work[index].offset;
    if (rows_ > 0) std::visit(*this, node_->operation);
  }

  Export finish(graph::ValueId id) {
    ggml_tensor* tensor = program_.append(tensors_.at(id));
    g_.set_output(tensor);
    return {id, tensor->type == GGML_TYPE_I32 ? static_cast<int>(tensor->nb[1] / 4) : model_[id].width};
  }

  void operator()(const graph::Norm& norm) {
    const int size = model_[norm.scale].columns;
    const int runs = width(0) / size;
    ggml_tensor* x = input(0, runs == 1 ? Dimensions{size, rows_, 1} : Dimensions{size, runs, rows_});
    x = put((norm.centred ? g_.norm : g_.rms_norm)(context_, x, norm.epsilon), output());
    x = put(g_.mul(context_, x, vector(norm.scale)), output());
    if (norm.bias) {
      program_.append(x);
      x = put(g_.add(context_, x, vector(*norm.bias)), output());
    }
    define_in_place(x);
  }

  void operator()(const graph::Add& /*add*/) {
    // A chain of sums is fused only through their first arguments.
    define(0, put(g_.add(context_, input(1), input(0)), output()));
  }

  void operator()(const graph::Scale& scale) {
    ggml_tensor* x =
        put(g_.scale(context_, input(0), scale.cap == 0 ? scale.factor : scale.factor / scale.cap), output());
    if (scale.cap != 0) x = put(g_.scale(context_, put(g_.tanh(context_, x), output()), scale.cap), output());
    define(0, x);
  }

  void operator()(const graph::Gate& gate) {
    const bool silu = gate.activation == graph::Activation::silu;
    const auto activate = gate.activation == graph::Activation::sigmoid ? g_.sigmoid : (silu ? g_.silu : g_.gelu);
    define(0, put(g_.mul(context_, input(0), put(activate(context_, input(1)), work_)), output()));
  }

  void operator()(const graph::Pick& pick) {
    const int head_size = model_[node_->outputs[0]].width / pick.heads;
    ggml_tensor* result = program_.make(GGML_TYPE_F32, {head_size, pick.heads, rows_}, output());
    int column = 0;
    for (const auto& [from, first, size, stride] : pick.pieces) {
      const bool shared = stride == 0 && pick.heads > 1;
      ggml_tensor* source =
          g_.view_3d(context_, input(from), size, shared ? 1 : pick.heads, rows_,
                     sizeof(float) * std::max(stride, size), sizeof(float) * width(from), sizeof(float) * first);
      ggml_tensor* part =
          g_.view_3d(context_, result, size, pick.heads, rows_, result->nb[1], result->nb[2], sizeof(float) * column);
      if (shared) source = put(g_.repeat(context_, source, part), work_);
      program_.append(g_.cpy(context_, source, part));
      column += size;
    }
    define(0, result);
  }

  void operator()(const graph::Matmul& matmul) {
    ggml_tensor* x = input(0);
    for (std::size_t i = 0; i < matmul.linears.size(); ++i) define(i, project(matmul.linears[i], x, output(i), work_));
  }

  void operator()(const graph::GatedMatmul& gated) {
    const bool silu = gated.activation == graph::Activation::silu;
    ggml_tensor* x = input(0);
    if (gated.gate) {
      define(0, gate(*gated.gate, gated.up, gated.activation, x, nullptr));
    } else {
      define(0, put((silu ? g_.silu : g_.gelu)(context_, project(gated.up, x, output(), work_)), output()));
    }
  }

  void operator()(const graph::Rope& rope) {
    const auto [angles, divisors] = ropes_.at(node_->inputs[1]);
    const int mode = rope.pairs == graph::RopePairs::halves ? GGML_ROPE_TYPE_NEOX : 0;
    ggml_tensor* heads = input(0, {rope.head_size, width(0) / rope.head_size, rows_});
    // A base of 1 leaves each pair's frequency, however it is scaled, to its divisor.
    if (!angles->axes.empty()) {
      std::array<int, GGML_MROPE_SECTIONS> sections{};
      for (const std::uint8_t axis : angles->axes) ++sections.at(axis);
      return define_in_place(
          put(g_.rope_multi(context_, heads, coordinates_, divisors, width(1), sections.data(), GGML_ROPE_TYPE_MROPE,
                            angles->short_context, 1, 1, 0, angles->magnitude, 32, 1),
              output()));
    }
    define_in_place(put(g_.rope_ext(context_, heads, positions_, divisors, width(1), mode, angles->short_context,
                                    /*freq_base=*/1, /*freq_scale=*/1, /*ext_factor=*/0, angles->magnitude,
                                    /*beta_fast=*/32, /*beta_slow=*/1),
                        output()));
  }

  void operator()(const graph::Attention& attention) {
    ggml_tensor* queries = program_.append(input(0, {attention.key_size, attention.heads, rows_}));
    const auto [cells, mask] = attention.window > 0 ? window_ : full_;
    const CacheTensors cache = operands_.cache(*node_, program_);
    const std::array sizes = {attention.key_size, attention.value_size};
    CacheTensors seen{};
    for (std::size_t i = 0; i < cache.size(); ++i) {
      const auto made = tensors_.find(node_->inputs[i + 1]);  // a reshaping would keep it from being fused
      ggml_tensor* fresh = made == tensors_.end() ? input(i + 1) : made->second;
      fresh = g_.view_2d(context_, fresh, width(i + 1), rows_, sizeof(float) * width(i + 1), 0);
      if (i == 0 || !attention.latent) program_.append(g_.set_rows(context_, cache[i], fresh, cells));
      seen[i] = by_head(g_.view_3d(context_, cache[i], sizes[i], attention.kv_heads, mask->ne[0],
                                   g_.row_size(cache[i]->type, sizes[i]), cache[i]->nb[1], 0));
    }
    ggml_tensor* result =
        g_.flash_attn_ext(context_, by_head(queries), seen[0], seen[1], mask, attention.scale, 0, attention.cap);
    if (attention.sinks) g_.flash_attn_ext_add_sinks(result, vector(*attention.sinks));
    g_.flash_attn_ext_set_prec(result, GGML_PREC_F32);
    define(0, put(result, output()));
  }

  void operator()(const graph::SelectOutputs& /*select*/) {
    define(0, put(g_.get_rows(context_, input(0), output_rows_), output()));
  }

  void operator()(const graph::Route& route) {
    const Routed routed = lower_route(program_, route, model_[node_->outputs[0]].width, input(0),
                                      route.bias ? vector(*route.bias) : nullptr,
                                      {output(0), output(1), work_, footprint_.traits().alignment});
    define(1, routed.shares);
    define(0, routed.experts);
    // CUDA looks at the operation after these without checking that there is one, and a run may end here.
    program_.append(g_.view_2d(context_, positions_, 1, 1, positions_->nb[1], 0));
  }

  void operator()(const graph::ExpertGatedMatmul& experts) {
    define(0, gate({experts.gate, experts.gate_bias}, {experts.up, experts.up_bias}, experts.activation,
                   input(0, {width(0), 1, rows_}), chosen_experts()));
  }

  void operator()(const graph::ExpertMatmul& experts) {
    ggml_tensor* parts = input(0, {width(0) / width(1), width(1), rows_});
    define(0, project({experts.matrix, experts.bias}, parts, output(), work_, chosen_experts()));
  }

  void operator()(const graph::MixExperts& /*mix*/) {
    const int used = width(1);
    const int size = width(0) / used;
    ggml_tensor* parts = g_.mul(context_, input(0, {size, used, rows_}), input(1, {1, used, rows_}));
    program_.append(put(parts, place_of(node_->inputs[0])));
    // The views come first, so that the sums are neighbours.
    std::vector<ggml_tensor*> terms(static_cast<std::size_t>(used));
    for (int i = 0; i < used; ++i) {
      terms[i] = program_.append(g_.view_2d(context_, parts, size, rows_, parts->nb[2], parts->nb[1] * i));
    }
    ggml_tensor* sum = used == 1 ? put(g_.cont(context_, terms[0]), output()) : terms[0];
    for (int i = 1; i < used; ++i) sum = put(g_.add(context_, sum, terms[i]), output());
    define(0, sum);
  }

  void operator()(const graph::HeadMatmul& heads) {
    ggml_tensor* x = by_head(input(0, {width(0) / heads.heads, heads.heads, rows_}));
    ggml_tensor* product = project({heads.matrix}, x, work_, output());
    define(0, put(g_.cont(context_, by_head(product)), output()));
  }

  void operator()(const graph::Convolve& convolve) {
    define(0, recurrence().convolve(input(0), vector(convolve.kernel)));
  }

  void operator()(const graph::DeltaRule& rule) {
    define(0, recurrence().delta_rule(rule, input(0), input(1), input(2), vector(rule.decay), vector(rule.decay_bias)));
  }

  // The input stage stays on the host.
  void operator()(const graph::Embed& /*embed*/) { SNUG_ASSERT(false); }
  void operator()(const graph::RopeAngles& /*angles*/) { SNUG_ASSERT(false); }

 private:
  // For the layers of one pool of pages: where the batch's tokens go, and which cells each of them sees.
  struct PoolInputs {
    ggml_tensor* cells = nullptr;
    ggml_tensor* mask = nullptr;
  };

  Place place_of(graph::ValueId id) const { return values_ + footprint_.values()[id].offset; }
  Place output(std::size_t index = 0) const { return place_of(node_->outputs[index]); }
  int width(std::size_t input) const { return model_[node_->inputs[input]].width; }

  ggml_tensor* input(std::size_t index, Dimensions size, ggml_type type = GGML_TYPE_F32) {
    ggml_tensor*& tensor = tensors_[node_->inputs[index]];
    if (tensor == nullptr) tensor = program_.make(type, size, place_of(node_->inputs[index]));
    if (std::equal(size.begin(), size.end(), tensor->ne)) return tensor;
    return g_.reshape_3d(context_, tensor, size[0], size[1], size[2]);
  }

  ggml_tensor* input(std::size_t index) {
    return input(index, {width(index), shape_.rows(model_[node_->inputs[index]]), 1});
  }

  Recurrence recurrence() {
    if (shape_.state_steps.empty()) shape_.state_steps.push_back({.rows = rows_});
    const graph::Stage& stage = *std::ranges::find_if(model_.stages, [&](const graph::Stage& each) {
      return each.kind == graph::StageKind::layer && each.layer == node_->layer;
    });
    const auto state = [this](int slot) { return operands_.state(node_->layer, slot); };
    const Bytes alignment = footprint_.traits().alignment;
    return {program_, graph::state_shape(model_, stage), shape_.state_steps, state, output(), work_, alignment};
  }

  ggml_tensor* chosen_experts() { return input(1, {width(1), rows_, 1}, GGML_TYPE_I32); }

  void define(std::size_t index, ggml_tensor* result) {
    tensors_[node_->outputs[index]] = program_.append(result);
    // A part of the program does not show all its readers, and so must not fuse it away.
    if (operands_.passing()) g_.set_output(result);
  }

  void define_in_place(ggml_tensor* result) {
    if (operands_.passing() || output().offset != place_of(node_->inputs[0]).offset) return define(0, result);
    tensors_[node_->outputs[0]] = result;
  }

  ggml_tensor* vector(graph::WeightId id) { return operands_.weight({.weight = id, .rows = 1}, program_); }
  ggml_tensor* by_head(ggml_tensor* by_token) const { return g_.permute(context_, by_token, 0, 2, 1, 3); }

  // A product's rows must be contiguous, so that of a slice is made in `spare` and copied from there.
  ggml_tensor* project(const graph::Linear& linear, ggml_tensor* x, Place place, Place spare,
                       ggml_tensor* experts = nullptr) {
    const std::vector<Slice> slices = operands_.slices(linear.matrix);
    ggml_tensor* result = nullptr;
    for (const Slice& slice : slices) {
      ggml_tensor* matrix = operands_.weight(slice, program_);
      ggml_tensor* product =
          experts == nullptr ? g_.mul_mat(context_, matrix, x) : g_.mul_mat_id(context_, matrix, x, experts);
      // CUDA replays a program whose nodes are the same, and cannot tell two types of one size in the same place apart.
      product->name[0] = static_cast<char>('A' + matrix->type);
      if (slices.size() == 1) {
        result = program_.append(put(product, place));
        break;
      }
      const std::int64_t* size = product->ne;
      if (result == nullptr)
        result = program_.make(GGML_TYPE_F32, {model_[linear.matrix].rows, size[1], size[2]}, place);
      ggml_tensor* part = g_.view_3d(context_, result, size[0], size[1], size[2], result->nb[1], result->nb[2],
                                     sizeof(float) * slice.first_row);
      program_.append(g_.cpy(context_, put(product, spare), part));
    }
    if (!linear.bias) return result;
    ggml_tensor* bias = vector(*linear.bias);
    if (experts == nullptr) return program_.append(put(g_.add(context_, result, bias), place));
    // A tensor of its own, since a reshaping would stand between operations that are fused.
    bias = program_.make(GGML_TYPE_F32, {result->ne[0], bias->ne[0] / result->ne[0], 1}, where(bias));
    return program_.append(put(g_.add_id(context_, result, bias, experts), place));
  }

  ggml_tensor* gate(const graph::Linear& gate, const graph::Linear& up, graph::Activation activation, ggml_tensor* x,
                    ggml_tensor* experts) {
    const Place spare = work_ + footprint_.values()[node_->outputs[0]].size;
    ggml_tensor* gates = project(gate, x, output(), spare, experts);
    ggml_tensor* ups = project(up, x, work_, spare, experts);
    if (activation == graph::Activation::clamped) return put(g_.swiglu_oai(context_, gates, ups, 1.702F, 7), output());
    return put((activation == graph::Activation::silu ? g_.swiglu_split : g_.geglu_split)(context_, gates, ups),
               output());
  }

  const Ggml& g_ = ggml();
  const graph::Graph& model_;
  const Footprint& footprint_;
  PassShape shape_;
  Operands& operands_;
  Program& program_;
  ggml_context* context_;
  Place values_;
  std::map<graph::ValueId, std::pair<const graph::RopeAngles*, ggml_tensor*>> ropes_;  // with their divisors
  ggml_tensor* positions_;
  ggml_tensor* coordinates_;
  ggml_tensor* output_rows_;
  PoolInputs full_;
  PoolInputs window_;
  std::map<graph::ValueId, ggml_tensor*> tensors_;

  const graph::Node* node_ = nullptr;
  int rows_ = 0;
  Place work_;
};

Lowering::Lowering(const graph::Graph& model, const Footprint& footprint)
    : model_(&model), footprint_(&footprint), last_readers_(last_readers(model)) {}

Lowered Lowering::lower(std::size_t first, std::size_t end, const PassShape& shape, Operands& operands, Place values,
                        Place inputs) const {
  constexpr std::size_t tensors_per_node = 20;
  constexpr std::size_t tensors_per_slice = 4;
  const std::span<const graph::Node> nodes = std::span(model_->nodes).subspan(first, end - first);
  std::size_t most = tensors_per_node;
  for (const graph::Node& node : nodes) {
    most += tensors_per_node;
    for (const graph::WeightId matrix : matrices_of(node)) most += tensors_per_slice * operands.slices(matrix).size();
    if (std::holds_alternative<graph::Route>(node.operation)) most += tensors_per_node;
    if (std::holds_alternative<graph::DeltaRule>(node.operation)) {
      most += Recurrence::tensors_per_step * std::max<std::size_t>(shape.state_steps.size(), 1);
    }
    if (std::holds_alternative<graph::MixExperts>(node.operation)) most += 2 * (*model_)[node.inputs[1]].width;
  }

  Lowered lowered{.program = Program(most)};
  Builder builder(*this, shape, operands, lowered.program, values, inputs);
  for (std::size_t node = first; node < end; ++node) builder.add_node(node);
  for (const graph::Node& node : nodes) {
    for (const graph::ValueId id : node.outputs) {
      if (shape.rows((*model_)[id]) > 0 && last_readers_[static_cast<std::size_t>(id)] >= end) {
        lowered.exports.push_back(builder.finish(id));
      }
    }
  }
  return lowered;
}

std::vector<graph::ValueId> Lowering::imports(std::size_t first, std::size_t end, const PassShape& shape) const {
  std::vector<graph::ValueId> result;
  std::vector<bool> on_card(model_->values.size());
  for (const graph::Node& node : std::span(model_->nodes).subspan(first, end - first)) {
    if (shape.rows((*model_)[node.outputs[0]]) == 0) continue;
    const bool rotates = std::holds_alternative<graph::Rope>(node.operation);  // by angles that it works out itself
    for (const graph::ValueId id : std::span(node.inputs).first(rotates ? 1 : node.inputs.size())) {
      if (!on_card[static_cast<std::size_t>(id)]) result.push_back(id);
      on_card[static_cast<std::size_t>(id)] = true;
    }
    for (const graph::ValueId id : node.outputs) on_card[static_cast<std::size_t>(id)] = true;
  }
  return result;
}

}  // namespace snug::gpu
