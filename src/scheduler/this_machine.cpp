#include "scheduler/this_machine.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <random>

#include "base/error.h"
#include "os/memory.h"
#include "os/processor.h"
#include "scheduler/bandwidth.h"

namespace snug::scheduler {
namespace {

namespace fs = std::filesystem;

constexpr Bytes probe_size = 8 * MiB;  // less than any plan allows for the worker, which has not started yet
constexpr Bytes smallest_probe = 256 * KiB;
constexpr std::uint64_t slowest_believable = 10'000'000;
constexpr std::uint64_t fastest_believable = 100'000'000'000'000;

// The XDG specification says to ignore a relative path.
std::optional<fs::path> absolute_path_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || !fs::path(value).is_absolute()) return std::nullopt;
  return value;
}

// A file for each key, since machines may share a home folder.
std::optional<fs::path> cache_file(int cores) {
  const std::string name = fmt::format("bandwidth-{:016x}-{}", std::hash<std::string>()(os::processor_name()), cores);
  if (const auto cache = absolute_path_in("XDG_CACHE_HOME")) return *cache / "snug" / name;
  if (const auto home = absolute_path_in("HOME")) return *home / ".cache" / "snug" / name;
  return std::nullopt;
}

// The file holds bytes a second and a newline, which shows that the number is whole.
std::optional<std::uint64_t> recall(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  std::ifstream file(path);
  std::uint64_t speed = 0;
  if (!(file >> speed) || file.get() != '\n') return std::nullopt;
  if (speed < slowest_believable || speed > fastest_believable) return std::nullopt;
  return speed;
}

// Failing costs only another measurement.
void remember(const fs::path& path, std::uint64_t speed) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const fs::path draft = fmt::format("{}.{:08x}", path.string(), std::random_device()());
  if (std::ofstream(draft) << speed << '\n' << std::flush) fs::rename(draft, path, error);
  fs::remove(draft, error);
}

std::uint64_t memory_bandwidth(int cores, Bytes room) {
  const std::optional<fs::path> path = cache_file(cores);
  if (const auto known = path ? recall(*path) : std::nullopt) return *known;
  const Bytes size = std::clamp(room / 4, smallest_probe, probe_size);
  const auto speed = static_cast<std::uint64_t>(measure_memory_bandwidth(cores, size));
  if (path && size == probe_size) remember(*path, speed);
  return speed;
}

}  // namespace

plan::Machine read_machine() {
  const os::HostMemory memory = os::read_host_memory();
  plan::Machine machine;
  machine.host.memory = memory.total;
  machine.host.available = std::min(memory.total, memory.available + os::anonymous_resident_bytes());
  machine.host.swap = memory.swap;
  machine.host.limited_by = memory.limited_by;
  machine.host.cores = os::usable_cores();
  machine.host.bytes_per_second = static_cast<double>(memory_bandwidth(machine.host.cores, memory.available));
  return machine;
}

}  // namespace snug::scheduler
