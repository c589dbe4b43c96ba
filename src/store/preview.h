// What the Hub can tell of a model without its weights. Nothing here touches a store.
#pragma once

#include <vector>

#include "base/progress.h"
#include "gguf/reader.h"
#include "store/choice.h"
#include "store/name.h"

namespace snug::store {

// The header that the model would have once it is pulled, or converted.
gguf::Header preview_header(const HubName& name, const Progress& progress);

// Gives up after a few seconds, and then, as after any failure, has none.
std::vector<Offer> preview_offers(const HubName& name);

}  // namespace snug::store
