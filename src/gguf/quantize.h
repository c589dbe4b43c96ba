// Floats to blocks.
#pragma once

#include <cstddef>
#include <span>

#include "gguf/types.h"

namespace snug::gguf {

// The largest magnitude that F16, and so a block's scale, can hold.
inline constexpr float largest_quantizable = 65504;

// `type` is a float type, Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K or Q6_K. `weights` fill whole blocks, and for a quantised
// type none is above `largest_quantizable`. A block's bytes depend on its weights alone, on any processor.
void quantize(Type type, std::span<const float> weights, std::byte* blocks);

}  // namespace snug::gguf
