#pragma once

#include "gguf/reader.h"

namespace snug::gguf {

// Reads and checks the header of one file, which may take up to `size_limit` bytes. Tensors come in the file's order.
Header parse_header(const os::InputFile& file, Bytes size_limit);

}  // namespace snug::gguf
