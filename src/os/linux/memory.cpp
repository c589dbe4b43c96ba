#include "os/memory.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/error.h"
#include "os/linux/cgroup.h"
#include "os/process.h"

namespace snug::os {
namespace {

constexpr Bytes no_limit = std::numeric_limits<Bytes>::max();

Bytes bytes_of(std::string_view text, std::string_view key) { return leading_number(value_of(text, key)).value_or(0); }

Bytes kibibytes_of(std::string_view text, std::string_view key) { return bytes_of(text, key) * KiB; }

void lower(HostMemory& memory, Bytes room, std::string limited_by) {
  if (room >= memory.available) return;
  memory.available = room;
  memory.limited_by = std::move(limited_by);
}

constexpr const char* arc_stats = "/proc/spl/kstat/zfs/arcstats";

// What only the list of all mounts can tell.
struct Surroundings {
  std::vector<Cgroup> groups;
  bool has_own_arc = false;
};

Surroundings read_surroundings(const SystemFiles& files) {
  // Under LXC, ZFS's cache is the host's, and /proc/meminfo tells of the container.
  return {.groups = enclosing_cgroups(files, "memory"),
          .has_own_arc = !files.read(arc_stats).empty() &&
                         files.read("/proc/self/mountinfo").find(" /proc/meminfo ") == std::string::npos};
}

// ZFS shrinks its cache under pressure, down to c_min, but the kernel counts all of it as used.
Bytes reclaimable_arc(const SystemFiles& files) {
  const std::string stats = files.read(arc_stats);
  const auto stat = [&](std::string_view name) {
    const std::vector<std::string_view> type_and_data = split(value_of(stats, name), ' ');
    return type_and_data.empty() ? 0 : leading_number(type_and_data.back()).value_or(0);
  };
  return left_of(stat("size"), stat("c_min"));
}

HostMemory machine_memory(std::string_view meminfo, Bytes reclaimable) {
  if (value_of(meminfo, "MemTotal").empty()) fail("cannot tell how much memory there is: /proc/meminfo is unreadable");
  const Bytes total = kibibytes_of(meminfo, "MemTotal");
  const Bytes available = kibibytes_of(meminfo, value_of(meminfo, "MemAvailable").empty() ? "MemFree" : "MemAvailable");
  return {.total = total,
          .available = std::min(total, available + reclaimable),
          .swap = kibibytes_of(meminfo, "SwapTotal"),
          .limited_by = "the machine's free memory"};
}

// The true root has no limit, so a "/" with one is the root of a cgroup namespace.
std::string describe(const Cgroup& group, std::string_view kind, Bytes limit) {
  const std::string owner = group.name == "/" ? "this container" : "cgroup " + group.name;
  return fmt::format("the {} {} limit of {}", format_bytes(limit), kind, owner);
}

// In both versions tmpfs and shared memory count as "cache" or "file", but lie on the lists of anonymous memory.
// So the two file lists hold just what can be dropped.
void apply_cgroup_v1(const SystemFiles& files, const Cgroup& group, HostMemory& memory) {
  Bytes limit = files.number(group.folder + "memory.limit_in_bytes").value_or(no_limit);
  if (limit >= memory.total && !group.outermost) return;
  const std::string stat = files.read(group.folder + "memory.stat");
  // This covers the groups that a container cannot see.
  if (group.outermost) limit = leading_number(value_of(stat, "hierarchical_memory_limit")).value_or(limit);
  if (limit >= memory.total) return;
  const Bytes reclaimable = bytes_of(stat, "total_active_file") + bytes_of(stat, "total_inactive_file");
  const Bytes used = left_of(files.number(group.folder + "memory.usage_in_bytes").value_or(0), reclaimable);
  lower(memory, left_of(limit, used), describe(group, "memory", limit));
}

// Past memory.high nothing is killed, but without swap the process all but stops.
void apply_cgroup_v2(const SystemFiles& files, const Cgroup& group, HostMemory& memory) {
  const Bytes max = files.number(group.folder + "memory.max").value_or(no_limit);
  const Bytes high = files.number(group.folder + "memory.high").value_or(no_limit);
  const Bytes limit = std::min(max, high);
  if (limit >= memory.total) return;
  const std::string stat = files.read(group.folder + "memory.stat");
  const Bytes reclaimable =
      bytes_of(stat, "active_file") + bytes_of(stat, "inactive_file") + bytes_of(stat, "slab_reclaimable");
  const Bytes used = left_of(files.number(group.folder + "memory.current").value_or(0), reclaimable);
  lower(memory, left_of(limit, used), describe(group, high < max ? "memory.high" : "memory", limit));
}

void apply_resource_limits(const SystemFiles& files, HostMemory& memory) {
  const std::string limits = files.read("/proc/self/limits");
  const auto apply = [&](std::string_view row, std::string_view used_key, std::string_view name) {
    const std::optional<Bytes> limit = leading_number(value_of(limits, row));
    if (!limit) return;
    const Bytes used = kibibytes_of(files.read("/proc/self/status"), used_key);
    lower(memory, left_of(*limit, used), fmt::format("the {} {}", format_bytes(*limit), name));
  };
  apply("Max address space", "VmSize", "address space limit (ulimit -v)");
  apply("Max data size", "VmData", "data size limit (ulimit -d)");
}

void apply_strict_overcommit(const SystemFiles& files, std::string_view meminfo, HostMemory& memory) {
  if (files.number("/proc/sys/vm/overcommit_memory") != 2U) return;
  const Bytes room = left_of(kibibytes_of(meminfo, "CommitLimit"), kibibytes_of(meminfo, "Committed_AS"));
  // The kernel holds back one reserve for root, and another of at most 1/32 of the process that asks.
  const Bytes for_root = files.number("/proc/sys/vm/admin_reserve_kbytes").value_or(0) * KiB;
  const Bytes for_user = std::min(room / 32, files.number("/proc/sys/vm/user_reserve_kbytes").value_or(0) * KiB);
  lower(memory, left_of(room, for_root + for_user), "the kernel's commit limit (vm.overcommit_memory is 2)");
}

HostMemory read_within(const Surroundings& around, const SystemFiles& files) {
  const std::string meminfo = files.read("/proc/meminfo");
  HostMemory memory = machine_memory(meminfo, around.has_own_arc ? reclaimable_arc(files) : 0);
  for (const Cgroup& group : around.groups) {
    (group.version == 1 ? apply_cgroup_v1 : apply_cgroup_v2)(files, group, memory);
  }
  apply_resource_limits(files, memory);
  apply_strict_overcommit(files, meminfo, memory);
  return memory;
}

}  // namespace

HostMemory read_host_memory(const SystemFiles& files) { return read_within(read_surroundings(files), files); }

// The list of all mounts is long on a host of containers.
HostMemory read_host_memory_often() {
  thread_local Surroundings around;
  thread_local std::chrono::steady_clock::time_point stale_from;
  if (const auto now = std::chrono::steady_clock::now(); now >= stale_from) {
    around = read_surroundings({});
    stale_from = now + std::chrono::seconds(1);
  }
  return read_within(around, {});
}

// getrusage would not do: its peak carries over from the parent.
Bytes peak_resident_bytes() { return kibibytes_of(SystemFiles().read_if_possible("/proc/self/status"), "VmHWM"); }

Bytes anonymous_resident_bytes() {
  return kibibytes_of(SystemFiles().read_if_possible("/proc/self/status"), "RssAnon");
}

Bytes anonymous_resident_bytes(int process) {
  return kibibytes_of(SystemFiles().read_if_possible(fmt::format("/proc/{}/status", process)), "RssAnon");
}

void trim_heap() { ::malloc_trim(0); }

}  // namespace snug::os
