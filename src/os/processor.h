#pragma once

namespace snug::os {

// How many threads can compute at once: physical cores within the affinity mask and the cgroup's CPU quota.
int usable_cores();

// Instruction sets that both the processor and the system support.
struct InstructionSets {
  bool avx2 = false;         // with FMA and F16C
  bool avx512_vnni = false;  // with F, BW, DQ and VL
  bool neon_dot = false;
};

InstructionSets instruction_sets();

}  // namespace snug::os
