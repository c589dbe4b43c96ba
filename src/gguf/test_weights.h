// Random weights of any type, for tests.
#pragma once

#include <bit>
#include <cstring>
#include <random>
#include <vector>

#include "base/half.h"
#include "gguf/types.h"

namespace snug::gguf::test {

inline void put_half(std::byte* at, std::uint16_t half) { std::memcpy(at, &half, sizeof half); }

// Sets a quantised block's one or two F16 factors. All its other bytes are valid whatever they hold.
inline void set_factors(Type type, std::byte* block, float d, float m) {
  if (type == Type::mxfp4) {
    block[0] = static_cast<std::byte>(std::bit_cast<std::uint32_t>(d) >> 23);
    return;
  }
  if (type == Type::iq1_m) {
    for (int i = 0; i < 4; ++i) {
      block[49 + 2 * i] = (block[49 + 2 * i] & std::byte{15}) | static_cast<std::byte>(to_f16(d) >> (4 * i) << 4);
    }
    return;
  }
  const bool last =
      type == Type::q2_k || type == Type::q3_k || type == Type::q6_k || type == Type::tq1_0 || type == Type::tq2_0;
  const bool has_m =
      type == Type::q4_1 || type == Type::q5_1 || type == Type::q2_k || type == Type::q4_k || type == Type::q5_k;
  std::byte* first = last ? block + info(type).block_bytes - (has_m ? 4 : 2) : block;
  put_half(first, to_f16(d));
  if (has_m) put_half(first + 2, to_f16(m));
}

// Floats are about 1 in size, and so are the factors of quantised blocks, both times `scale`.
inline std::vector<std::byte> random_weights(Type type, std::uint64_t count, float scale, std::mt19937& random) {
  std::vector<std::byte> bytes(byte_size(type, count));
  std::uniform_real_distribution<float> number(-scale, scale);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  for (std::size_t at = 0; at < bytes.size(); at += info(type).block_bytes) {
    const float value = number(random);
    if (type == Type::f32) {
      std::memcpy(&bytes[at], &value, sizeof value);
    } else if (type == Type::f16 || type == Type::bf16) {
      put_half(&bytes[at], type == Type::f16 ? to_f16(value) : to_bf16(value));
    } else {
      set_factors(type, &bytes[at], value, number(random));
    }
  }
  return bytes;
}

}  // namespace snug::gguf::test
