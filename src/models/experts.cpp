// The Network's words for a mixture of experts.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/network.h"

namespace snug::models {
namespace {

using graph::Use;

// One of the three matrices of every expert.
struct Bank {
  graph::Weight matrix;
  std::optional<graph::WeightId> bias;
};

// Early Mixtral files have a tensor for each expert.
graph::Weight take_one_by_one(Builder& net, std::string_view name, int columns, int rows, int experts) {
  const auto take = [&](int expert) {
    return net.tensors().take(net.tensor_name(fmt::format("{}.{}", name, expert)), Use::matrix, columns, rows);
  };
  graph::Weight all = take(0);
  for (int expert = 1; expert < experts; ++expert) {
    const graph::Weight next = take(expert);
    if (next.type != all.type) fail("the tensors {} and {} must be of one type", all.name, next.name);
    all.experts.push_back(next.experts[0]);
  }
  return all;
}

Bank take_bank(Builder& net, const std::string& role, int columns, int rows, int experts) {
  if (net.has(role + ".0")) return {take_one_by_one(net, role, columns, rows, experts)};
  const std::string name = role + "_exps";
  Bank bank{net.tensors().take(net.tensor_name(name), Use::matrix, columns, rows, experts)};
  if (net.has(name, ".bias")) {
    graph::Weight bias = net.tensors().take(net.tensor_name(name, ".bias"), Use::vector, rows, experts);
    bias.columns *= std::exchange(bias.rows, 1);
    bank.bias = net.add_weight(std::move(bias));
  }
  return bank;
}

graph::ExpertGatedMatmul take_gate_and_up(Builder& net, int columns, int rows, int experts) {
  if (net.has("ffn_gate_up_exps")) {
    const graph::Weight both =
        net.tensors().take(net.tensor_name("ffn_gate_up_exps"), Use::matrix, columns, 2 * rows, experts);
    return {net.add_weight(slice(both, 0, rows)), net.add_weight(slice(both, rows, rows))};
  }
  Bank gate = take_bank(net, "ffn_gate", columns, rows, experts);
  Bank up = take_bank(net, "ffn_up", columns, rows, experts);
  return {net.add_weight(std::move(gate.matrix)), net.add_weight(std::move(up.matrix)), gate.bias, up.bias};
}

int rows_of(Builder& net, std::string_view name) {
  return net.tensors().rows_of(net.tensor_name(name), Settings::most_width);
}

// Not all files say it.
int expert_width(Builder& net) {
  if (const int said = net.settings().count("expert_feed_forward_length", Settings::most_width, 0)) return said;
  if (net.has("ffn_gate_up_exps")) return divide_up(rows_of(net, "ffn_gate_up_exps"), 2);
  return rows_of(net, net.either("ffn_up_exps", "ffn_up.0"));
}

ValueId shared_expert(Network& net, ValueId x) {
  const int hidden = rows_of(net, "ffn_up_shexp");
  const graph::GatedMatmul up{net.take_linear("ffn_gate_shexp", net.width(), hidden),
                              net.take_linear("ffn_up_shexp", net.width(), hidden)};
  const ValueId result = net.project(net.apply(up, {x}, hidden), "ffn_down_shexp", net.width());
  if (!net.has("ffn_gate_inp_shexp")) return result;
  return net.gate(result, net.project(x, "ffn_gate_inp_shexp", 1), graph::Activation::sigmoid);
}

void check_groups(const graph::Route& route, int experts, int used) {
  const int size = experts / route.groups;
  if (route.groups == 1 || (size * route.groups == experts && size > 1 && size * route.groups_used >= used)) return;
  fail("the model cannot choose {} of its {} experts from {} of {} equal groups", used, experts, route.groups_used,
       route.groups);
}

}  // namespace

bool Network::has_experts() const { return experts_ > 0 && layer() >= settings().code("leading_dense_block_count"); }

graph::Route Network::read_route() {
  enum Code { unsaid, softmax, sigmoid };  // as GGUF numbers the scores
  const std::int64_t code = settings().code("expert_gating_func");
  if (code < unsaid || code > sigmoid) {
    fail("the model's {} is {}, and must be from 0 to 2", settings().full_key("expert_gating_func"), code);
  }
  graph::Route route{.normalised = settings().flag("expert_weights_norm", false),
                     .factor = settings().positive("expert_weights_scale", 1)};
  for (const std::string_view suffix : {".bias", ""}) {
    if (has("exp_probs_b", suffix)) route.bias = take_vector("exp_probs_b", experts_, suffix);
  }
  // GLM's files may not say, but the bias came in with the sigmoid.
  if (code == sigmoid || (code == unsaid && route.bias)) route.score = graph::Route::Score::sigmoid;
  route.groups = settings().count("expert_group_count", experts_, 1);
  route.groups_used = settings().count("expert_group_used_count", route.groups, route.groups);
  if (route.groups_used == route.groups) route.groups = route.groups_used = 1;
  return route;
}

ValueId Network::mixture_of_experts(ValueId x, const graph::Route& route, graph::Activation activation) {
  const int experts = settings().count("expert_count", graph::max_experts);
  const int used = settings().count("expert_used_count", std::min(experts, Settings::most_experts_used));
  const int hidden = expert_width(*this);
  check_groups(route, experts, used);

  // Every token needs the shared expert, so it belongs to the stage that a card takes first.
  const bool has_shared = has("ffn_up_shexp");
  const ValueId shared = has_shared ? shared_expert(*this, x) : ValueId{};
  const std::vector<ValueId> routed = add_node(route, {project(x, "ffn_gate_inp", experts)}, {used, used});

  start_stage(graph::StageKind::experts);
  graph::ExpertGatedMatmul up = take_gate_and_up(*this, width_, hidden, experts);
  up.activation = activation;
  x = apply(up, {x, routed[0]}, used * hidden);
  Bank down = take_bank(*this, "ffn_down", hidden, width_, experts);
  x = apply(graph::ExpertMatmul{add_weight(std::move(down.matrix)), down.bias}, {x, routed[0]}, used * width_);
  x = apply(graph::MixExperts{}, {x, routed[1]}, width_);
  return has_shared ? add(shared, x) : x;
}

}  // namespace snug::models
