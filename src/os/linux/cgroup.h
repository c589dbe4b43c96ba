#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "os/system_files.h"

namespace snug::os {

struct Cgroup {
  int version = 2;
  std::string name;        // as in /proc/self/cgroup
  std::string folder;      // ends with a slash
  bool outermost = false;  // of those that can be seen from here
};

// This process's group for `controller`, then the groups around it.
std::vector<Cgroup> enclosing_cgroups(const SystemFiles& files, std::string_view controller);

}  // namespace snug::os
