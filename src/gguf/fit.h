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

// Sixteen groups of 16, with scales from -128 to 127, no minimums, and codes from -32 to 31.
Fit fit_around_zero(const float* weights);

}  // namespace snug::gguf
