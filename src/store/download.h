// Fetches a GGUF model from the Hub.
#pragma once

#include <vector>

#include "base/progress.h"
#include "store/hub.h"
#include "store/layout.h"

namespace snug::store {

// Goes on from where an earlier call stopped, and fetches nothing that the store has. Returns the model's blobs.
Paths download(Hub& hub, const std::vector<HubFile>& files, const Layout& layout, const Name& name,
               const Progress& progress);

}  // namespace snug::store
