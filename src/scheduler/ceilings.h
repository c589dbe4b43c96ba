// What failures have taught about how much each device can be given.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "plan/machine.h"
#include "scheduler/model_files.h"

namespace snug::scheduler {

// The most that a plan may put on a device, overhead included.
struct Ceiling {
  Bytes bytes = 0;
  std::chrono::seconds lifetime{};

  bool operator==(const Ceiling&) const = default;
};

// Those of another host. They are not remembered.
struct PeerCeilings {
  bool lost = false;
  std::optional<Ceiling> host;
  std::map<std::string, Ceiling> cards;

  bool operator==(const PeerCeilings&) const = default;
};

struct Ceilings {
  std::optional<Ceiling> host;
  std::map<std::string, Ceiling> cards;        // by id
  std::map<std::string, PeerCeilings> others;  // by name

  bool operator==(const Ceilings&) const = default;
};

// For later runs of the same model: what a small one held when it failed says nothing of what a large one may have.
// The host's holds only under the same memory limit as this run's.
void remember_ceiling(const ModelFiles& model, const plan::Gpu& card, Ceiling ceiling);
void remember_host_ceiling(const ModelFiles& model, Ceiling ceiling);

// The lower of the one in `ceilings` and the remembered one.
std::optional<Bytes> ceiling_of(const ModelFiles& model, const plan::Gpu& card, const Ceilings& ceilings);
std::optional<Bytes> host_ceiling(const ModelFiles& model, const Ceilings& ceilings);

// The host as a plan must see it to stay under the ceiling.
plan::Host under_ceiling(plan::Host host, Bytes ceiling);

}  // namespace snug::scheduler
