#include "os/processor.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/bytes.h"
#include "base/strings.h"
#include "os/windows/win32.h"

namespace snug::os {
namespace {

// Of this process's group of at most 64 processors, which its threads do not leave before Windows 11.
int physical_cores() {
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> entries(1024);
  auto bytes = static_cast<DWORD>(entries.size() * sizeof entries[0]);
  if (GetLogicalProcessorInformation(entries.data(), &bytes) == 0) return 1;
  entries.resize(bytes / sizeof entries[0]);
  DWORD_PTR allowed = 0;  // stays 0 for a process in several groups
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return static_cast<int>(std::ranges::count_if(entries, [&](const auto& entry) {
    return entry.Relationship == RelationProcessorCore && (allowed == 0 || (entry.ProcessorMask & allowed) != 0);
  }));
}

// A job's cap is in ten-thousandths of the whole machine.
int cores_within_cap(int cores) {
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate{};
  QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &rate, sizeof rate, nullptr);
  constexpr DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  if (rate.ControlFlags != capped) return cores;
  const std::uint64_t share = std::uint64_t{rate.CpuRate} * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return std::min(cores, static_cast<int>(divide_up(share, 10'000)));
}

}  // namespace

int usable_cores() { return std::max(1, cores_within_cap(physical_cores())); }

std::string processor_name(const SystemFiles& /*files*/) {
  std::array<wchar_t, 256> name{};
  DWORD bytes = sizeof name;
  const LSTATUS status = RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)",
                                      L"ProcessorNameString", RRF_RT_REG_SZ, nullptr, name.data(), &bytes);
  return status == ERROR_SUCCESS ? std::string(trimmed(narrowed(name.data()))) : "";
}

}  // namespace snug::os
