// Reads a LoRA adapter's header, as llama.cpp's and Ollama's converters write it.
#pragma once

#include "gguf/reader.h"

namespace snug::gguf {

bool is_adapter(const Metadata& metadata);

// Throws unless the file is an adapter.
Header read_adapter_header(const os::InputFile& file);

// `scale` weighs all its changes. Throws unless each of its tensors suits one of the model's.
Adapter read_adapter(const Header& header, float scale, const Header& model);

}  // namespace snug::gguf
