// Fetches a model into the store. Both go on from where an earlier call stopped, and fetch nothing that the store has.
#pragma once

#include <vector>

#include "base/progress.h"
#include "store/hub.h"
#include "store/layout.h"
#include "store/registry.h"

namespace snug::store {

// Both return the model's GGUF blobs.
Paths download(Hub& hub, std::vector<HubFile> files, const std::optional<HubFile>& projector, const Layout& layout,
               const Name& name, const Progress& progress, const BlobStarted& started);
Paths download(const Remote& remote, const Layout& layout, const Progress& progress, const BlobStarted& started);

}  // namespace snug::store
