// What the Hub can tell of a model without its weights. Nothing here touches a store.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/progress.h"
#include "gguf/reader.h"
#include "store/choice.h"
#include "store/name.h"

namespace snug::store {

// The header that the model would have once it is pulled, or converted, and opened together with `more` files.
gguf::Header preview_header(const HubName& name, std::span<const std::filesystem::path> more,
                            std::span<const float> adapter_scales, const Progress& progress);

// Gives up after a few seconds, and then, as after any failure, has none.
std::vector<Offer> preview_offers(const HubName& name);

}  // namespace snug::store
