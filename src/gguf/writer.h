// Lays out a GGUF v3 file. The caller writes the header and the weights, through any sink and in any order.
#pragma once

#include <span>
#include <string>

#include "gguf/reader.h"

namespace snug::gguf {

struct Layout {
  std::string header;  // the file's first bytes, up to its first tensor
  Bytes file_size = 0;
};

// Takes each tensor's name, type and shape, and sets its offset and size. They lie in the order given, each followed by
// zeros up to the alignment.
Layout lay_out(const Metadata& metadata, std::span<Tensor> tensors);

}  // namespace snug::gguf
