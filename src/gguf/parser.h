#pragma once

#include <optional>

#include "gguf/reader.h"
#include "gguf/source.h"

namespace snug::gguf {

// Reads and checks the header of one file, which may take up to `size_limit` bytes. Tensors come in the file's order.
// `final_size` is for a file that is still being downloaded.
Header parse_header(const os::InputFile& file, Bytes size_limit, std::optional<Bytes> final_size = {});
Header parse_header(const Source& file, Bytes size_limit, std::optional<Bytes> final_size = {});

}  // namespace snug::gguf
