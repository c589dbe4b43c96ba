// Intel's AMX: eight registers, each a matrix of up to 16 rows of 64 bytes. Spelled out, because GCC 12's intrinsics do
// not tell the compiler that they read memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels/simd.h"

namespace snug::cpu {

inline constexpr int tile_rows = 16;

// Holds the registers for as long as it lives. 0 to 3 are for sums, 4 and 5 for inputs, and 6 and 7 for weights.
template <int columns>  // that one product covers
class TileRegisters {
 public:
  SNUG_INLINE TileRegisters() {
    struct alignas(64) Shapes {
      std::uint8_t palette[16];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    };
    static constexpr Shapes shapes{
        {1}, {64, 64, 64, 64, columns, columns, 64, 64}, {16, 16, 16, 16, 16, 16, columns / 4, columns / 4}};
    asm volatile("ldtilecfg %0" ::"m"(shapes));
  }
  SNUG_INLINE ~TileRegisters() { asm volatile("tilerelease"); }
  TileRegisters(const TileRegisters&) = delete;
  TileRegisters& operator=(const TileRegisters&) = delete;

  template <int tile>
  SNUG_INLINE static void clear() {
    asm volatile("tilezero %%tmm%c0" ::"i"(tile));
  }

  template <int tile>
  SNUG_INLINE static void load(const void* from, std::size_t stride = 64) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(tile) : "memory");
  }

  // For what is read once: it pushes less out of the first cache.
  template <int tile>
  SNUG_INLINE static void stream(const void* from, std::size_t stride) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(tile) : "memory");
  }

  template <int tile>
  SNUG_INLINE static void store(void* to) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(std::size_t{64}), "i"(tile) : "memory");
  }

  template <int sums, int inputs, int weights, bool signed_weights = true>
  SNUG_INLINE static void multiply() {
    if constexpr (signed_weights) {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(inputs), "i"(weights));
    } else {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(inputs), "i"(weights));
    }
  }
};

}  // namespace snug::cpu
