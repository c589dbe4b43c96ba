// The search for the scales and codes that bring a block of 256 weights closest to its floats.
#pragma once

#include <array>
#include <cstdint>

namespace snug::gguf {

// weight = scale_unit * scales[group] * code - minimum_unit * minimums[group]. The units are exact in F16.
struct Fit {
  float scale_unit = 0;
  float minimum_unit = 0;
  std::array<int, 16> scales = {};
  std::array<int, 16> minimums = {};
  std::array<std::int8_t, 256> codes = {};
};

// Eight groups of 32, with scales and minimums from 0 to 63 and codes from 0 to `top_code`.
Fit fit_with_minimums(const float* weights, int top_code);

// Sixteen groups of 16, with scales and minimums from 0 to 15 and codes from 0 to 3.
Fit fit_in_two_bits(const float* weights);

// Sixteen groups of 16 without minimums. Codes and scales are signed numbers of so many bits.
Fit fit_around_zero(const float* weights, int code_bits, int scale_bits);

// Groups of 32 without minimums, whose codes index `iq4_values`. One group alone has a scale of 1, and eight have
// scales from -32 to 31.
Fit fit_iq4_group(const float* weights);
Fit fit_iq4_groups(const float* weights);

}  // namespace snug::gguf
