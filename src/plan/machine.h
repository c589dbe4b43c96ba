// A machine, real or described, as the planner sees it.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/footprint.h"
#include "base/bytes.h"

namespace snug::plan {

struct Host {
  Bytes memory = 0;
  Bytes available = 0;
  Bytes swap = 0;          // never counted
  std::string limited_by;  // who set `available`, in words that follow "limited by"
  double bytes_per_second = 0;
  int cores = 1;
  double multiply_adds_per_second = 0;  // of bytes, by all cores at their peak; 0 where unknown
  // Windows charges what a card holds to its commit limit. What cards take beyond this comes out of `available`.
  std::optional<Bytes> spare_commit;
};

struct Disk {
  double bytes_per_second = 0;
};

struct Gpu {
  std::string name;
  Bytes memory = 0;
  Bytes free = 0;
  double bytes_per_second = 0;
  std::optional<Bytes> max_allocation;
  bool shares_host_memory = false;

  std::string id;                       // of a real card, as gpu::Card has it
  double link_bytes_per_second = 0;     // 0 where unknown
  double multiply_adds_per_second = 0;  // 0 where unknown

  // The rest comes from a real card and is in no description.
  gpu::Traits traits;
  std::optional<Bytes> ceiling;                 // lowered by a failure: what the whole plan may put on it
  std::vector<std::size_t> unsupported_stages;  // of the model at hand

  Bytes largest_buffer() const { return std::min(traits.max_allocation, max_allocation.value_or(~Bytes{0})); }
};

struct Peers;

struct Machine {
  Host host;
  Disk disk;
  std::vector<Gpu> gpus;
  std::shared_ptr<const Peers> peers;  // other hosts that it may use, as in peers.h
};

}  // namespace snug::plan
