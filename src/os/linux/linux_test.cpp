#include <gmock/gmock.h>

#include "os/memory.h"
#include "os/processor.h"
#include "os/test_support.h"

namespace snug::os {
namespace {

using testing::HasSubstr;

// The first wins where both have a file.
Tree operator+(Tree first, const Tree& second) {
  first.insert(second.begin(), second.end());
  return first;
}

std::string gib(double count) { return std::to_string(static_cast<Bytes>(count * GiB)) + "\n"; }

// 32 GiB, of which 1 is free and 20 available, and much swap.
const Tree host = {{"/proc/meminfo",
                    "MemTotal:       33554432 kB\nMemFree:         1048576 kB\nMemAvailable:   20971520 kB\n"
                    "SwapTotal:      67108864 kB\nSwapFree:       67108864 kB\n"
                    "CommitLimit:    16777216 kB\nCommitted_AS:    8388608 kB\n"},
                   {"/proc/self/status", "Name:\tsnug\nVmSize:\t 1048576 kB\nVmData:\t  524288 kB\n"},
                   {"/proc/sys/vm/overcommit_memory", "0\n"}};

Tree in_v2(const std::string& group, const std::string& root = "/", const std::string& point = "/cg") {
  return {{"/proc/self/cgroup", "0::" + group + "\n"},
          {"/proc/self/mountinfo", "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n30 22 0:26 " + root + " " + point +
                                       " rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate\n"}};
}

// As on a hybrid system, a v2 hierarchy without controllers is there too.
Tree in_v1(const std::string& group, const std::string& root = "/") {
  return {{"/proc/self/cgroup", "5:cpuset:/x\n4:memory:" + group + "\n3:cpu,cpuacct:" + group + "\n0::/\n"},
          {"/proc/self/mountinfo", "31 30 0:27 / /cg/unified rw - cgroup2 cgroup2 rw\n32 30 0:28 " + root +
                                       " /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n33 30 0:29 " + root +
                                       " /cg/memory rw - cgroup cgroup rw,memory\n"}};
}

Tree v2_limit(const std::string& folder, double limit, double used) {
  return {{folder + "/memory.max", gib(limit)}, {folder + "/memory.current", gib(used)}};
}

Tree v1_limit(const std::string& folder, double limit, double used) {
  return {{folder + "/memory.limit_in_bytes", gib(limit)}, {folder + "/memory.usage_in_bytes", gib(used)}};
}

Tree resource_limits(const std::string& data, const std::string& space) {
  return {{"/proc/self/limits",
           "Limit                     Soft Limit           Hard Limit           Units\n"
           "Max data size             " +
               data +
               "   unlimited   bytes\n"
               "Max address space         " +
               space + "   unlimited   bytes\n"}};
}

TEST(HostMemory, TheTightestLimitRulesAndCacheIsRoom) {
  const Tree arc = {{"/proc/spl/kstat/zfs/arcstats",
                     "name type data\nc_min      4    " + gib(1) + "size       4    " + gib(9) + "hdr_size 4 7\n"}};
  struct Case {
    std::string what;
    Tree files;
    double available;
    std::string limited_by;
  };
  const std::vector<Case> cases = {
      {"page cache is room, and swap is not", {}, 20, "free memory"},
      {"ZFS's cache above its minimum", arc, 28, "free memory"},
      {"ZFS's cache does not lift a limit", arc + in_v2("/a") + v2_limit("/cg/a", 4, 1), 3, "cgroup /a"},
      {"ZFS's cache is no room in an LXC container",
       arc + Tree{{"/proc/self/mountinfo", "90 80 0:41 /proc/meminfo /proc/meminfo rw - fuse.lxcfs lxcfs rw\n"}}, 20,
       "free memory"},
      {"v2 without a limit", in_v2("/a") + Tree{{"/cg/a/memory.max", "max\n"}}, 20, "free memory"},
      {"a limit looser than the host", in_v2("/a") + v2_limit("/cg/a", 30, 1), 20, "free memory"},
      {"v2 credits cache but not tmpfs",
       in_v2("/a") + v2_limit("/cg/a", 8, 8) +
           Tree{{"/cg/a/memory.stat", "file " + gib(6) + "shmem " + gib(3) + "inactive_file " + gib(2) +
                                          "active_file " + gib(1) + "slab_reclaimable " + gib(0.5)}},
       3.5, "the 8.00 GiB memory limit of cgroup /a"},
      {"a looser parent that siblings have filled",
       in_v2("/a/b/c") + v2_limit("/cg/a/b/c", 4, 1) + v2_limit("/cg/a", 16, 14), 2,
       "16.0 GiB memory limit of cgroup /a"},
      {"memory.high", in_v2("/a") + v2_limit("/cg/a", 8, 1) + Tree{{"/cg/a/memory.high", gib(2)}}, 1, "memory.high"},
      {"over the limit", in_v2("/a") + v2_limit("/cg/a", 1, 2), 0, "cgroup /a"},
      {"a cgroup namespace", in_v2("/") + v2_limit("/cg", 2, 0.5), 1.5, "this container"},
      {"outside the namespace", in_v2("/../b") + v2_limit("/cg", 2, 0.5), 20, "free memory"},
      {"a bind-mounted group", in_v2("/pod/a", "/pod") + v2_limit("/cg/a", 2, 1), 1, "cgroup /pod/a"},
      {"a mount of another group", in_v2("/pod2", "/pod") + v2_limit("/cg", 2, 1), 20, "free memory"},
      {"blanks and colons", in_v2("/a b:c", "/", "/c\\040g") + v2_limit("/c g/a b:c", 2, 1), 1, "cgroup /a b:c"},
      {"v1 without a limit", in_v1("/a") + Tree{{"/cg/memory/a/memory.limit_in_bytes", "9223372036854771712\n"}}, 20,
       "free memory"},
      {"v1 credits the whole subtree's cache but not tmpfs",
       in_v1("/a/b") + v1_limit("/cg/memory/a", 8, 8) +
           Tree{{"/cg/memory/a/memory.stat", "inactive_file 0\ntotal_cache " + gib(6) + "total_shmem " + gib(3) +
                                                 "total_inactive_file " + gib(2) + "total_active_file " + gib(1)}},
       3, "cgroup /a"},
      {"Docker on v1", in_v1("/docker/1f", "/docker/1f") + v1_limit("/cg/memory", 2, 1), 1, "cgroup /docker/1f"},
      {"a v1 parent out of sight",
       in_v1("/pod/a", "/pod/a") + v1_limit("/cg/memory", 64, 1) +
           Tree{{"/cg/memory/memory.stat", "hierarchical_memory_limit " + gib(4)}},
       3, "4.00 GiB"},
      {"no ulimit", resource_limits("unlimited", "unlimited"), 20, "free memory"},
      {"ulimit -v", resource_limits("unlimited", "4294967296"), 3, "ulimit -v"},
      {"ulimit -d", resource_limits("2147483648", "4294967296"), 1.5, "ulimit -d"},
      {"strict overcommit",
       {{"/proc/sys/vm/overcommit_memory", "2\n"},
        {"/proc/sys/vm/admin_reserve_kbytes", "131072\n"},
        {"/proc/sys/vm/user_reserve_kbytes", "131072\n"}},
       7.75,
       "overcommit"},
  };
  for (const Case& test : cases) {
    SCOPED_TRACE(test.what);
    const Folder root(test.files + host);
    const HostMemory memory = read_host_memory(SystemFiles(root.path()));
    EXPECT_EQ(static_cast<double>(memory.available) / GiB, test.available);
    EXPECT_THAT(memory.limited_by, HasSubstr(test.limited_by));
    EXPECT_EQ(memory.total, 32 * GiB);
    EXPECT_EQ(memory.swap, 64 * GiB);
  }
  EXPECT_THAT(error_of([] { read_host_memory(SystemFiles(Folder().path())); }), HasSubstr("/proc/meminfo"));
}

TEST(Processor, CoresHeedAffinitySiblingsAndQuotas) {
  Tree topology;
  for (int cpu = 0; cpu < 8; ++cpu) {
    topology[fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)] =
        fmt::format("{},{}\n", cpu % 4, cpu % 4 + 4);
  }
  const std::vector<int> all = {0, 1, 2, 3, 4, 5, 6, 7};
  const auto v1_quota = [](const std::string& quota) {
    return in_v1("/a/b") + Tree{{"/cg/cpu/a/cpu.cfs_quota_us", quota}, {"/cg/cpu/a/cpu.cfs_period_us", "50000\n"}};
  };
  const std::vector<std::tuple<Tree, std::vector<int>, int>> cases = {
      {{}, all, 4},
      {{}, {0, 4, 5}, 2},
      {{}, {8, 9, 10}, 3},  // the topology is hidden
      {in_v2("/a") + Tree{{"/cg/a/cpu.max", "max 100000\n"}}, all, 4},
      {in_v2("/a") + Tree{{"/cg/a/cpu.max", "10000 100000\n"}}, all, 1},
      {in_v2("/a") + Tree{{"/cg/a/cpu.max", "1600000 100000\n"}}, all, 4},
      {in_v2("/a/b") + Tree{{"/cg/a/b/cpu.max", "300000 100000\n"}, {"/cg/a/cpu.max", "150000 100000\n"}}, all, 2},
      {v1_quota("-1\n"), all, 4},
      {v1_quota("150000\n"), all, 3},
  };
  for (const auto& [files, cpus, cores] : cases) {
    const Folder root(files + topology);
    EXPECT_EQ(usable_cores(SystemFiles(root.path()), cpus), cores) << testing::PrintToString(files);
  }
}

}  // namespace
}  // namespace snug::os
