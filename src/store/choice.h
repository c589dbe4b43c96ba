// Which of a repository's files a tag means.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/hub.h"
#include "store/name.h"

namespace snug::store {

// The GGUF file, or its parts in order. None if the repository's safetensors are to be converted instead.
// Throws, with what the repository does offer, if the tag means nothing or more than one thing.
std::vector<HubFile> choose_gguf(const std::vector<HubFile>& files, const HubName& name);

struct Offer {
  std::string tag;
  Bytes size = 0;
};

// The model that the name means, in each quantisation that the repository has whole.
std::vector<Offer> offers_like(const std::vector<HubFile>& files, const HubName& name);

// The vision projector that goes with a model's file, if the repository has any.
std::optional<HubFile> choose_projector(const std::vector<HubFile>& files, const HubFile& model);

}  // namespace snug::store
