// The inner loops, once for each instruction set.
//
// Weights lie in panels of 16 rows, and a vector lane belongs to a row. Each result is therefore one chain of sums from
// the first column to the last, whatever the tile, the batch or the thread: that is the one summation order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/page_tokens.h"
#include "gguf/types.h"

namespace snug::cpu {

inline constexpr int panel_rows = 16;

// Activations are quantised, and weights unpacked, this many columns at a time.
inline constexpr int chunk_columns = 256;
inline constexpr std::size_t chunk_bytes = 384;

// What a weight type is multiplied with.
enum class InputForm {
  floats,
  scaled_by_32,   // 8-bit integers with a scale for every 32
  scaled_by_256,  // and for every 256
};

// Memory is asked for this far ahead of the arithmetic: more than a block, whose fields are not read in order.
inline constexpr int prefetch_distance = 6144;

// A panel is unpacked once for at most this many inputs. More would push them out of the processor's caches.
inline constexpr int max_panel_inputs = 128;

// Adds the products of a panel's columns with several inputs to their sums.
struct PanelJob {
  const std::byte* panel = nullptr;  // starts at `first_column`
  const std::byte* ahead = nullptr;  // as much is prefetched from here as is read from the panel
  int first_column = 0;              // a multiple of `chunk_columns`
  int columns = 0;
  const std::byte* const* inputs = nullptr;  // each one's column 0
  std::size_t chunk_stride = 0;              // from one chunk of a quantised input to its next
  int count = 0;
  float* sums = nullptr;  // `panel_rows` for each input
};

// A head's keys and values for this many tokens lie together, as F16 panels: keys with a token a row, and values with a
// token a column.
using backends::page_tokens;
inline constexpr int max_value_size = 576;
inline constexpr int max_attention_queries = 32;

// A quantised page holds a slab for each block of a head's numbers: every token's F16 scale, and then signed codes that
// unpack into those same panels. A 32-bit word holds one row's codes for as many neighbouring columns as fit.
inline constexpr int slab_numbers = 32;
inline constexpr std::size_t slab_scale_bytes = std::size_t{2} * page_tokens;

struct Query {
  const float* vector = nullptr;
  float* result = nullptr;
  int position = 0;  // the last that it sees
  int first = 0;     // and the first
  const float* sink = nullptr;
};

// Queries that share a head of one sequence's cache, in order of position.
struct AttentionJob {
  const Query* queries = nullptr;
  int count = 0;
  gguf::Type type = gguf::Type::f16;  // or Q8_0 or Q4_0
  const int* page_ids = nullptr;      // the sequence's
  std::byte* const* pages = nullptr;  // by id
  std::size_t key_offset = 0;         // within a page
  std::size_t value_offset = 0;
  int key_size = 0;
  int value_size = 0;
  float scale = 1;
  float cap = 0;
};

struct Kernels {
  using Multiply = void (*)(const PanelJob&);
  using Quantize = void (*)(const float* row, int columns, std::byte* chunks, std::size_t chunk_stride);
  using Activate = void (*)(float* values, int count);  // `count` is a multiple of `panel_rows`

  std::string_view name;
  int cached_numbers = 1 << 30;  // of inputs, past which a panel is better given fewer at a time
  Multiply (*multiply_floats)(gguf::Type) = nullptr;
  Multiply (*multiply_quantized)(gguf::Type) = nullptr;
  Quantize quantize_by_32 = nullptr;
  Quantize quantize_by_256 = nullptr;
  Activate silu = nullptr;
  Activate gelu = nullptr;
  Activate tanh = nullptr;
  Activate sigmoid = nullptr;
  Activate clamped = nullptr;  // the gate's side of it
  void (*attend)(const AttentionJob&) = nullptr;

  // Multiplies and adds bytes as fast as the processor can, and returns how many. A round takes some nanoseconds.
  std::uint64_t (*peak)(int rounds) = nullptr;
  std::uint64_t (*tile_peak)(int rounds) = nullptr;  // likewise, where many inputs have a unit of their own
};

// Those that this processor can run, the fastest first. The last is the portable one.
std::vector<const Kernels*> available_kernels();

extern const Kernels portable_kernels;
extern const Kernels avx2_kernels;
extern const Kernels avx512_kernels;
extern const Kernels neon_kernels;

// Only where the processor has them.
const Kernels& avx_vnni_kernels();
const Kernels& avx512_vnni_kernels();
const Kernels& amx_kernels();
const Kernels& neon_i8mm_kernels();

}  // namespace snug::cpu
