// A machine, real or described, as the planner sees it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace snug::plan {

struct Host {
  Bytes memory = 0;
  Bytes available = 0;
  Bytes swap = 0;          // never counted
  std::string limited_by;  // who set `available`, in words that follow "limited by"
  double bytes_per_second = 0;
  int cores = 1;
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
};

struct Machine {
  Host host;
  Disk disk;
  std::vector<Gpu> gpus;
};

}  // namespace snug::plan
