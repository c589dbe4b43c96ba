// The format's constants, and the limits past which a file is refused.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace snug::gguf {

class Metadata;

inline constexpr std::string_view magic = "GGUF";

inline constexpr Bytes max_header_size = 64 * MiB;  // all parts together, as is `max_tensors`
inline constexpr std::uint64_t max_tensors = 65536;
inline constexpr std::uint64_t max_keys = 16384;
inline constexpr std::uint64_t max_array_length = 1U << 22;
inline constexpr Bytes max_name_size = 1024;  // of a key or a tensor
inline constexpr Bytes max_alignment = 16 * MiB;
inline constexpr std::uint32_t max_parts = 512;

// A vision projector's file, and the tensors that such a file adds to a model. Ollama's models have them in their own.
bool is_projector(const Metadata& metadata);
inline bool is_projectors(std::string_view tensor) { return tensor.starts_with("v.") || tensor.starts_with("mm."); }

// What the offsets of a file's tensors are multiples of.
Bytes alignment(const Metadata& metadata);

}  // namespace snug::gguf
