#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "os/system_files.h"

namespace snug::os {

// How many threads can compute at once: physical cores within the affinity mask and the cgroup's CPU quota.
int usable_cores();
int usable_cores(const SystemFiles& files, std::span<const int> allowed_cpus);

// One line that tells this kind of processor from others.
std::string processor_name(const SystemFiles& files = {});

inline constexpr std::size_t cache_line = 64;

// The next read of `bytes` comes from memory, on processors that let a program say so.
void evict_from_caches(std::span<const std::byte> bytes);

// Instruction sets that both the processor and the system support.
struct InstructionSets {
  bool avx2 = false;  // with FMA and F16C
  bool avx_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool amx = false;  // for bytes, beside AVX-512 VNNI
  bool neon_dot = false;
  bool neon_i8mm = false;
};

InstructionSets instruction_sets();

}  // namespace snug::os
