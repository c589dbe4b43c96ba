// Carries out one share of a spread model, on a host other than the leader.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/devices.h"
#include "engine/parcel.h"

namespace snug::engine {

class Follower {
 public:
  // Loads the weights. `share` must outlive it.
  Follower(const graph::Graph& share, std::vector<os::InputFile> files, const plan::Plan& plan,
           const Progress& progress);

  // Returns the parcel for the next host, which lasts until the next call. Throws Failure::memory if the caches cannot
  // follow the leader's, and is of no use after that.
  std::string_view pass(std::string_view parcel);
  bool had_tokens() const { return !parcel_.tokens.empty(); }

  // A few times a second, while no parcel comes.
  void tend() { devices_.tend(); }

 private:
  std::size_t width_;
  std::vector<os::InputFile> files_;
  memory::Ledger ledger_;
  cpu::ThreadPool pool_;
  Devices devices_;
  Parcel parcel_;
  std::string buffer_;
};

}  // namespace snug::engine
