// The operations that take one token's row at a time. They are too cheap to need a version for each instruction set.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "graph/graph.h"

namespace snug::cpu {

using Row = std::span<float>;
using ConstRow = std::span<const float>;

Kernels::Activate activation_of(graph::Activation activation, const Kernels& kernels);

void scale(const graph::Scale& scale, const Kernels& kernels, ConstRow input, Row output);
void gate(Kernels::Activate activate, ConstRow input, ConstRow gates, Row output);

// `bias` may be empty.
void normalize(const graph::Norm& norm, ConstRow input, ConstRow scale, ConstRow bias, Row output);

// All cosines, then all sines. `divisors` may be empty.
void rope_angles(const graph::RopeAngles& rope, ConstRow divisors, std::array<int, 3> coordinates, Row angles);

void rotate(const graph::Rope& rope, ConstRow input, ConstRow angles, Row output);

// Of equal scores, the first wins. `bias` may be empty.
void route(const graph::Route& how, ConstRow logits, ConstRow bias, std::span<std::int32_t> experts, Row shares);

void mix_experts(ConstRow parts, ConstRow shares, Row output);

}  // namespace snug::cpu
