#include "models/delta_net.h"

#include <utility>

#include "base/error.h"
#include "graph/state.h"

namespace snug::models {
namespace {

graph::DeltaRule read_rule(Network& net) {
  constexpr int size_step = 32;
  const Settings& settings = net.settings();
  // The converters reorder Qwen 3.5's value heads, and not Qwen3-Next's, which Ollama's may give Qwen 3.5's family.
  graph::DeltaRule rule{.epsilon = 1e-6F, .tiled = settings.flag("ssm.v_head_reordered", !net.has("ssm_ba"))};
  rule.key_heads = settings.count("ssm.group_count", Settings::most_heads);
  rule.value_heads = settings.count("ssm.time_step_rank", Settings::most_heads);
  rule.key_size = rule.value_size = settings.count("ssm.state_size", graph::max_state_head_size);
  if (rule.value_heads % rule.key_heads != 0) {
    fail("the model's {} recurrent value heads cannot share its {} key heads evenly", rule.value_heads, rule.key_heads);
  }
  if (rule.key_size % size_step != 0) {
    fail("the model's {} is {}, and must be a multiple of {}", settings.full_key("ssm.state_size"), rule.key_size,
         size_step);
  }
  if (const int inner = settings.count("ssm.inner_size", Settings::most_width);
      inner != rule.value_heads * rule.value_size) {
    fail("the model's {} is {}, but it has {} recurrent heads of {} numbers", settings.full_key("ssm.inner_size"),
         inner, rule.value_heads, rule.value_size);
  }
  rule.decay = net.take_vector("ssm_a", rule.value_heads, "");
  rule.decay_bias = net.take_vector("ssm_dt", rule.value_heads, net.has("ssm_dt", "") ? "" : ".bias");
  return rule;
}

struct Projected {
  ValueId heads;  // the queries, keys and values
  ValueId gates;
  ValueId rates;
  ValueId fadings;
};

// Qwen3-Next fuses projections, with each key head's rows together.
Projected project_all(Network& net, ValueId x, const graph::DeltaRule& rule) {
  const int keys = rule.key_heads * rule.key_size;
  const int values = rule.value_heads * rule.value_size;
  const bool early = net.has("ssm_in");
  const bool paired = net.has("ssm_ba");

  graph::Matmul matmul;
  std::vector<int> widths;
  const auto take = [&](std::string_view name, int rows) {
    matmul.linears.push_back(net.take_linear(name, net.width(), rows));
    widths.push_back(rows);
  };
  take(early ? "ssm_in" : "attn_qkv", 2 * keys + (early ? 2 : 1) * values);
  if (!early) take("attn_gate", values);
  const std::vector<ValueId> wide = net.add_node(std::exchange(matmul, {}), {x}, std::exchange(widths, {}));
  take(paired ? "ssm_ba" : "ssm_beta", (paired ? 2 : 1) * rule.value_heads);
  if (!paired) take("ssm_alpha", rule.value_heads);
  const std::vector<ValueId> narrow = net.add_node(std::move(matmul), {x}, widths);

  Projected result{wide.front(), wide.back(), narrow.front(), narrow.back()};
  const auto of_each_head = [&](ValueId all, int first, int size) {
    return net.pick({all}, rule.key_heads, {{0, first, size, net.width_of(all) / rule.key_heads}});
  };
  if (early) {
    const int size = rule.key_size;
    const int run = values / rule.key_heads;
    const std::vector<ValueId> parts = {of_each_head(wide[0], 0, size), of_each_head(wide[0], size, size),
                                        of_each_head(wide[0], 2 * size, run)};
    result.heads = net.pick(parts, 1, {{0, 0, keys, keys}, {1, 0, keys, keys}, {2, 0, values, values}});
    result.gates = of_each_head(wide[0], 2 * size + run, run);
  }
  if (paired) {
    const int run = rule.value_heads / rule.key_heads;
    result.rates = of_each_head(narrow[0], 0, run);
    result.fadings = of_each_head(narrow[0], run, run);
  }
  return result;
}

ValueId convolve(Network& net, ValueId x) {
  const int taps = net.settings().count("ssm.conv_kernel", graph::max_taps);
  const int channels = net.width_of(x);
  graph::Weight kernel = net.tensors().take(net.tensor_name("ssm_conv1d"), graph::Use::vector, taps, channels);
  kernel.columns *= std::exchange(kernel.rows, 1);
  return net.apply(graph::Convolve{net.add_weight(std::move(kernel)), taps}, {x}, channels);
}

}  // namespace

bool has_delta_net(const Network& net) { return net.has("ssm_conv1d"); }

ValueId delta_net(Network& net, ValueId x) {
  if (!net.graph().causal) fail("the model's file says that it is not causal, which a recurrent model must be");
  const graph::DeltaRule rule = read_rule(net);
  const auto [heads, gates, rates, fadings] = project_all(net, x, rule);
  x = net.apply(rule, {convolve(net, heads), rates, fadings}, net.width_of(gates));
  x = net.gate(net.norm(x, "ssm_norm", rule.value_size, false), gates, graph::Activation::silu);
  if (net.layer() == net.graph().layers - 1) x = net.select_outputs(x);
  return net.project(x, "ssm_out", net.width());
}

}  // namespace snug::models
