#include "engine/follower.h"

namespace snug::engine {

Follower::Follower(const graph::Graph& share, std::vector<os::InputFile> files, const plan::Plan& plan,
                   const Progress& progress)
    : width_(static_cast<std::size_t>(share[share.logits].width)),
      files_(std::move(files)),
      ledger_(plan.devices.at(0).peak),
      pool_(plan.threads),
      devices_(share, files_, plan, pool_, ledger_) {
  devices_.load(progress);
  devices_.become_elastic();
}

std::string_view Follower::pass(std::string_view parcel) {
  const std::string_view rows = parcel_.decode(parcel);
  tend();
  for (const CacheStep& step : parcel_.steps) devices_.repeat(step);
  if (parcel_.tokens.empty()) return parcel_.encode({}, buffer_);
  return parcel_.encode({devices_.run_on(parcel_.batch(), rows).logits, width_ * parcel_.tokens.size()}, buffer_);
}

}  // namespace snug::engine
