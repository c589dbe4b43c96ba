#include "os/memory.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "os/accounting.h"
#include "os/process.h"
#include "os/windows/limits.h"
#include "os/windows/win32.h"

// After <windows.h>.
#include <psapi.h>

namespace snug::os {
namespace {

// Windows cannot forget a peak, so one that has not risen past this counts as none.
std::atomic<Bytes> forgotten_peak = 0;

// PagefileUsage is the commit charge. All is zero for a process that has gone.
PROCESS_MEMORY_COUNTERS counters_of(HANDLE process) {
  PROCESS_MEMORY_COUNTERS counters{};
  if (process != nullptr) GetProcessMemoryInfo(process, &counters, sizeof counters);
  return counters;
}

PROCESS_MEMORY_COUNTERS counters_by_id(DWORD id) {
  return counters_of(Descriptor(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, id)).get());
}

Bytes private_resident(const PROCESS_MEMORY_COUNTERS& counters) {
  return std::min(counters.PagefileUsage, counters.WorkingSetSize);
}

JobLimits read_job_limits() {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  if (QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr) == 0) return {};
  const auto limit = [&](DWORD flag, Bytes bytes) {
    return (job.BasicLimitInformation.LimitFlags & flag) != 0 ? std::optional(bytes) : std::nullopt;
  };
  return {limit(JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit),
          limit(JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit),
          limit(JOB_OBJECT_LIMIT_WORKINGSET, job.BasicLimitInformation.MaximumWorkingSetSize)};
}

// A job tells only its peak.
Bytes committed_by_job() {
  struct {
    DWORD assigned;
    DWORD listed;
    ULONG_PTR ids[1024];
  } list{};
  QueryInformationJobObject(nullptr, JobObjectBasicProcessIdList, &list, sizeof list, nullptr);
  Bytes sum = 0;
  for (DWORD i = 0; i < list.listed; ++i) sum += counters_by_id(static_cast<DWORD>(list.ids[i])).PagefileUsage;
  return sum;
}

}  // namespace

MemoryReadings take_memory_readings() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (GlobalMemoryStatusEx(&status) == 0) fail("cannot tell how much memory there is: {}", error_text());
  const JobLimits job = read_job_limits();
  const PROCESS_MEMORY_COUNTERS own = counters_of(GetCurrentProcess());
  return {.physical = status.ullTotalPhys,
          .physical_available = status.ullAvailPhys,
          .commit_limit = status.ullTotalPageFile,
          .commit_available = status.ullAvailPageFile,
          .job = job,
          .committed_by_job = job.commit_of_all ? committed_by_job() : 0,
          .committed = own.PagefileUsage,
          .resident = own.WorkingSetSize};
}

HostMemory host_memory_from(const MemoryReadings& readings) {
  HostMemory memory{.total = readings.physical,
                    .available = readings.physical_available,
                    .swap = left_of(readings.commit_limit, readings.physical),
                    .limited_by = "the machine's free memory"};
  // Returns the room under the limit.
  const auto apply = [&](std::optional<Bytes> limit, Bytes used, std::string_view name) {
    const Bytes room = limit ? left_of(*limit, used) : ~Bytes{0};
    if (room < memory.available) {
      memory.available = room;
      memory.limited_by = fmt::format("the {} {}", format_bytes(limit.value_or(0)), name);
    }
    return room;
  };
  const JobLimits& job = readings.job;
  const Bytes commit =
      std::min({apply(job.commit_of_all, readings.committed_by_job, "memory limit of this job object"),
                apply(job.commit_of_each, readings.committed, "limit for each process of this job object"),
                apply(readings.commit_limit, left_of(readings.commit_limit, readings.commit_available),
                      "commit limit, which a larger page file raises")});
  apply(job.resident_of_each, readings.resident, "working set limit of this job object");
  memory.spare_commit = commit - memory.available;
  return memory;
}

HostMemory read_host_memory(const SystemFiles& /*files*/) { return host_memory_from(take_memory_readings()); }

HostMemory read_host_memory_often() { return read_host_memory(); }

Bytes peak_resident_bytes() {
  const PROCESS_MEMORY_COUNTERS own = counters_of(GetCurrentProcess());
  return own.PeakWorkingSetSize > forgotten_peak ? own.PeakWorkingSetSize : own.WorkingSetSize;
}

void restart_resident_peak() { forgotten_peak = counters_of(GetCurrentProcess()).PeakWorkingSetSize; }

Bytes anonymous_resident_bytes() { return private_resident(counters_of(GetCurrentProcess())); }

Bytes anonymous_resident_bytes(int process) { return private_resident(counters_by_id(static_cast<DWORD>(process))); }

// Windows refuses memory, and kills nobody for it.
std::uint64_t kills_for_memory(const SystemFiles& /*files*/) { return 0; }

void trim_heap() { _heapmin(); }

}  // namespace snug::os
