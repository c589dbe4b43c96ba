// What a repository may hold. Each is well above any published model's.
#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace snug::store::convert {

inline constexpr Bytes max_file_size = 64 * MiB;  // of a JSON file, a template or a tokenizer.model
inline constexpr std::size_t max_json_depth = 64;
inline constexpr std::size_t max_json_values = 4'000'000;

inline constexpr std::size_t max_shards = 1024;
inline constexpr Bytes max_headers_size = 64 * MiB;  // of all shards together
inline constexpr std::size_t max_source_tensors = 250'000;

inline constexpr std::int64_t max_layers = 1024;
inline constexpr std::int64_t max_experts = 1024;
inline constexpr std::int64_t max_heads = 1024;
inline constexpr std::int64_t max_head_size = 1024;
inline constexpr std::int64_t max_width = 1 << 18;  // of the hidden state or a feed-forward layer
inline constexpr std::int64_t max_vocabulary = 1 << 20;
inline constexpr std::int64_t max_context = 1 << 30;

// The most rows, in bytes, that must be at hand together to be reordered.
inline constexpr Bytes max_batch_size = 32 * MiB;

}  // namespace snug::store::convert
