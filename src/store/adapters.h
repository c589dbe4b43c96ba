// The LoRA adapters of a model that is being created.
#pragma once

#include <vector>

#include "base/progress.h"
#include "store/blobs.h"
#include "store/staging.h"

namespace snug::store {

struct AdapterSources {
  Paths paths;       // GGUF files and PEFT's folders
  NamedBlobs blobs;  // GGUF files, or one such folder's files
};

// What ADAPTER stands for. Throws unless it is an adapter's GGUF file, PEFT's folder, or the weights in that.
std::filesystem::path resolve_adapter(const std::filesystem::path& path);

// Adds those that `staged`, which holds the model, lacks. Throws unless all of its adapters then suit the model.
void stage_adapters(const Staging& staging, const AdapterSources& sources, std::vector<StagedFile>& staged,
                    const Progress& progress);

}  // namespace snug::store
