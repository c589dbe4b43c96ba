// Converts safetensors into a GGUF model in the store.
#pragma once

#include "base/progress.h"
#include "store/layout.h"
#include "store/source.h"
#include "store/staging.h"

namespace snug::store {

// Goes on from where an earlier call stopped, and does nothing if the name already stands for these files.
// Returns the model's blobs.
Paths import_safetensors(Source& source, convert::Quantization quantization, const Layout& layout, const Name& name,
                         const Progress& progress);

// The same conversion, for a caller that commits it.
StagedFile stage_conversion(const Staging& staging, Source& source, convert::Quantization quantization,
                            const Progress& progress);

}  // namespace snug::store
