#include "gguf/format.h"

#include <bit>

#include "base/error.h"
#include "gguf/metadata.h"

namespace snug::gguf {

bool is_projector(const Metadata& metadata) {
  return metadata.text("general.architecture") == "clip" || metadata.text("general.type") == "projector";
}

Bytes alignment(const Metadata& metadata) {
  const std::int64_t stated = metadata.integer("general.alignment").value_or(32);
  const auto bytes = static_cast<Bytes>(stated);
  if (!std::has_single_bit(bytes) || bytes > max_alignment) {
    fail("general.alignment is {}, and should be a power of two up to {}", stated, max_alignment);
  }
  return bytes;
}

}  // namespace snug::gguf
