// Writes a GGUF model in another quantisation, in bounded memory.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "base/progress.h"
#include "store/convert/convert.h"
#include "store/staging.h"

namespace snug::store {

struct Quantizing {
  convert::Quantization quantization = convert::Quantization::none;
  std::function<void(std::string_view)> warn;
  unsigned threads = 1;

  bool is_asked() const { return quantization != convert::Quantization::none; }
};

// `output` appears, or is replaced, only once it is whole. Of `files`, projectors and adapters are passed over.
void quantize_to_file(const Paths& files, const std::filesystem::path& output, const Quantizing& how,
                      const Progress& progress);

// Puts one file in place of those of the weights, of which only the paths are needed.
void quantize_staged(const Staging& staging, std::vector<StagedFile>& files, const Quantizing& how,
                     const Progress& progress);

}  // namespace snug::store
