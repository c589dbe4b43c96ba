#include "backends/cpu/row_operations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace snug::cpu {
namespace {

// Sixteen chains of sums, which the compiler can put in vectors without changing their order.
template <class Term>
float mean_of(ConstRow values, const Term& term) {
  std::array<float, 16> lanes{};
  const std::size_t whole = values.size() / lanes.size() * lanes.size();
  for (std::size_t first = 0; first < whole; first += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += term(values[first + lane]);
  }
  for (std::size_t i = whole; i < values.size(); ++i) lanes[i - whole] += term(values[i]);
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F) / static_cast<float>(values.size());
}

// Rotates the pairs (first[stride * i], first[stride * i + gap]).
template <std::size_t stride>
void rotate_head(const float* __restrict input, ConstRow angles, std::size_t gap, float* __restrict output) {
  const std::size_t pairs = angles.size() / 2;
  for (std::size_t i = 0; i < pairs; ++i) {
    const float x = input[stride * i];
    const float y = input[stride * i + gap];
    output[stride * i] = x * angles[i] - y * angles[pairs + i];
    output[stride * i + gap] = x * angles[pairs + i] + y * angles[i];
  }
}

// The kernels take whole panels, and a row need not be one.
void activate_row(Kernels::Activate activate, Row values) {
  const std::size_t whole = values.size() / panel_rows * panel_rows;
  activate(values.data(), static_cast<int>(whole));
  std::array<float, panel_rows> rest{};
  std::ranges::copy(values.subspan(whole), rest.begin());
  activate(rest.data(), panel_rows);
  std::copy_n(rest.begin(), values.size() - whole, values.subspan(whole).begin());
}

void score(graph::Route::Score kind, ConstRow logits, Row scores) {
  if (kind == graph::Route::Score::sigmoid) {
    std::ranges::transform(logits, scores.begin(), [](float x) { return 1 / (1 + std::exp(-x)); });
    return;
  }
  const float peak = std::ranges::max(logits);
  std::ranges::transform(logits, scores.begin(), [peak](float x) { return std::exp(x - peak); });
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
  for (float& x : scores) x /= total;
}

// An insertion sort of the best so far, which stays within bounds even if a rank is NaN.
void choose_best(ConstRow ranks, std::span<std::int32_t> best) {
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    std::size_t place = std::min(index, best.size());
    for (; place > 0 && ranks[index] > ranks[best[place - 1]]; --place) {
      if (place < best.size()) best[place] = best[place - 1];
    }
    if (place < best.size()) best[place] = static_cast<std::int32_t>(index);
  }
}

// A group is as good as its best expert, or with a bias as its best two.
void rule_out_groups(const graph::Route& how, Row ranks) {
  const auto groups = static_cast<std::size_t>(how.groups);
  const auto members = [&](std::size_t group) {
    return ranks.subspan(ranks.size() / groups * group, ranks.size() / groups);
  };
  std::array<float, graph::max_experts> group_ranks;
  std::array<std::int32_t, graph::max_experts> order;
  for (std::size_t group = 0; group < groups; ++group) {
    choose_best(members(group), {order.data(), 2});
    group_ranks[group] = members(group)[order[0]] + (how.bias ? members(group)[order[1]] : 0);
  }
  choose_best({group_ranks.data(), groups}, {order.data(), groups});
  for (std::size_t place = how.groups_used; place < groups; ++place)
    std::ranges::fill(members(order[place]), -INFINITY);
}

}  // namespace

Kernels::Activate activation_of(graph::Activation activation, const Kernels& kernels) {
  const std::array in_order = {kernels.silu, kernels.gelu, kernels.tanh, kernels.sigmoid, kernels.clamped};
  return in_order.at(static_cast<std::size_t>(activation));
}

void scale(const graph::Scale& scale, const Kernels& kernels, ConstRow input, Row output) {
  const float factor = scale.cap == 0 ? scale.factor : scale.factor / scale.cap;
  std::ranges::transform(input, output.begin(), [factor](float x) { return x * factor; });
  if (scale.cap == 0) return;
  activate_row(kernels.tanh, output);
  for (float& x : output) x *= scale.cap;
}

void gate(Kernels::Activate activate, ConstRow input, ConstRow gates, Row output) {
  std::ranges::copy(gates, output.begin());
  activate_row(activate, output.first(gates.size()));
  std::ranges::fill(output.subspan(gates.size()), float{output[0]});
  std::ranges::transform(input, output, output.begin(), std::multiplies());
}

void normalize(const graph::Norm& norm, ConstRow input, ConstRow scale, ConstRow bias, Row output) {
  for (std::size_t first = 0; first < input.size(); first += scale.size()) {
    const ConstRow values = input.subspan(first, scale.size());
    const float mean = norm.centred ? mean_of(values, [](float x) { return x; }) : 0;
    const float variance = mean_of(values, [mean](float x) { return (x - mean) * (x - mean); });
    const float factor = 1 / std::sqrt(variance + norm.epsilon);
    for (std::size_t i = 0; i < scale.size(); ++i) output[first + i] = (values[i] - mean) * factor * scale[i];
    for (std::size_t i = 0; i < bias.size(); ++i) output[first + i] += bias[i];
  }
}

void rope_angles(const graph::RopeAngles& rope, ConstRow divisors, std::array<int, 3> coordinates, Row angles) {
  const std::size_t pairs = rope.frequencies.size();
  for (std::size_t i = 0; i < pairs; ++i) {
    const double position = coordinates[rope.axes.empty() ? 0 : rope.axes[i]];
    const double angle = position * rope.frequencies[i] / (divisors.empty() ? 1 : divisors[i]);
    angles[i] = static_cast<float>(std::cos(angle) * rope.magnitude);
    angles[pairs + i] = static_cast<float>(std::sin(angle) * rope.magnitude);
  }
}

void rotate(const graph::Rope& rope, ConstRow input, ConstRow angles, Row output) {
  const auto head_size = static_cast<std::size_t>(rope.head_size);
  for (std::size_t head = 0; head < input.size(); head += head_size) {
    if (rope.pairs == graph::RopePairs::adjacent) {
      rotate_head<2>(&input[head], angles, 1, &output[head]);
    } else {
      rotate_head<1>(&input[head], angles, angles.size() / 2, &output[head]);
    }
    for (std::size_t i = head + angles.size(); i < head + head_size; ++i) output[i] = input[i];
  }
}

void route(const graph::Route& how, ConstRow logits, ConstRow bias, std::span<std::int32_t> experts, Row shares) {
  SNUG_ASSERT(std::ssize(logits) <= graph::max_experts);
  std::array<float, 2 * graph::max_experts> room;
  const Row scores(room.data(), logits.size());
  const Row ranks(room.data() + graph::max_experts, logits.size());
  score(how.score, logits, scores);
  for (std::size_t i = 0; i < ranks.size(); ++i) ranks[i] = scores[i] + (bias.empty() ? 0 : bias[i]);
  if (how.groups > 1) rule_out_groups(how, ranks);
  choose_best(ranks, experts);

  std::ranges::transform(experts, shares.begin(), [&](std::int32_t expert) { return scores[expert]; });
  const float total = how.normalised ? std::accumulate(shares.begin(), shares.end(), 1e-20F) : 1;
  for (float& share : shares) share *= how.factor / total;
}

void mix_experts(ConstRow parts, ConstRow shares, Row output) {
  std::ranges::fill(output, 0.0F);
  for (std::size_t expert = 0; expert < shares.size(); ++expert) {
    const float share = shares[expert];
    const ConstRow part = parts.subspan(expert * output.size(), output.size());
    for (std::size_t i = 0; i < output.size(); ++i) output[i] += share * part[i];
  }
}

}  // namespace snug::cpu
