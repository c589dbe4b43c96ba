#include "os/accounting.h"

#include <gtest/gtest.h>

#include <fstream>

#include "os/test_support.h"

namespace snug::os {
namespace {

TEST(Accounting, KillsAreThoseOfTheOwnCgroupWhereItCountsThem) {
  const Folder folder;
  const std::string& root = folder.path();
  const auto write = [&](const std::string& path, const char* text) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  };
  const SystemFiles files(root);
  EXPECT_EQ(kills_for_memory(files), 0U);
  write("/proc/vmstat", "pgfault 5\noom_kill 9\n");
  write("/proc/self/cgroup", "0::/box\n");
  write("/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  EXPECT_EQ(kills_for_memory(files), 9U);
  write("/sys/fs/cgroup/box/memory.events", "max 40\noom 7\noom_kill 2\noom_group_kill 0\n");
  EXPECT_EQ(kills_for_memory(files), 2U);
}

}  // namespace
}  // namespace snug::os
