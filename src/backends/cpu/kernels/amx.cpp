#include <immintrin.h>
// after the intrinsics
#include "backends/cpu/kernels/avx512_vnni.h"
#include "backends/cpu/kernels/tiled_matmul.h"

namespace snug::cpu {
namespace {

struct WithTiles;
using Amx = Avx512Vnni<WithTiles>;

// A tile costs the same however few of its rows are used.
template <class Type>
void multiply_with_tiles(const PanelJob& job) {
  static const Kernels::Multiply on_vectors = avx512_vnni_kernels().multiply_quantized(Type::format.type);
  constexpr int worth_a_tile = Scheme<Amx, Type>::scaled ? 9 : 14;
  (job.count < worth_a_tile ? on_vectors : multiply_on_tiles<Amx, Type>)(job);
}

std::uint64_t tile_peak(int rounds) {
  using Registers = TileRegisters<64>;
  const Registers registers;
  for (int round = 0; round < rounds; ++round) {
    Registers::multiply<0, 4, 6>();
    Registers::multiply<1, 4, 7>();
    Registers::multiply<2, 5, 6>();
    Registers::multiply<3, 5, 7>();
  }
  return std::uint64_t{4} * tile_rows * panel_rows * 64 * rounds;
}

}  // namespace

const Kernels& amx_kernels() {
  static const Kernels kernels = [] {
    Kernels tiled = avx512_vnni_kernels();
    tiled.name = "AMX";
    tiled.cached_numbers = 1 << 20;  // with their sums, three quarters of the second cache
    tiled.multiply_quantized = [](gguf::Type type) {
      return find_kernel(type, QuantizedTypes{}, []<class Type>(Type) { return &multiply_with_tiles<Type>; });
    };
    tiled.tile_peak = tile_peak;
    return tiled;
  }();
  return kernels;
}

}  // namespace snug::cpu
