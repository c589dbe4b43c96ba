// Floats to blocks.
#pragma once

#include <cstddef>
#include <span>

#include "gguf/types.h"

namespace snug::gguf {

// The largest magnitude that F16, and so a block's scale, can hold.
inline constexpr float largest_quantizable = 65504;

// `type` is a float type, Q4_0 to Q8_0, Q2_K to Q6_K or an IQ4. `weights` fill whole blocks, and for a quantised
// type none is above `largest_quantizable`. A block's bytes depend on its weights alone, on any processor.
void quantize(Type type, std::span<const float> weights, std::byte* blocks);

}  // namespace snug::gguf
