#include "backends/cpu/kernels/kernels.h"

#include "os/processor.h"

namespace snug::cpu {

std::vector<const Kernels*> available_kernels() {
  [[maybe_unused]] const os::InstructionSets sets = os::instruction_sets();
  std::vector<const Kernels*> kernels;
#if defined(__x86_64__)
  if (sets.amx) kernels.push_back(&amx_kernels());
  if (sets.avx512_vnni) kernels.push_back(&avx512_vnni_kernels());
  if (sets.avx512) kernels.push_back(&avx512_kernels);
  if (sets.avx_vnni) kernels.push_back(&avx_vnni_kernels());
  if (sets.avx2) kernels.push_back(&avx2_kernels);
#elif defined(__aarch64__)
  if (sets.neon_i8mm) kernels.push_back(&neon_i8mm_kernels());
  if (sets.neon_dot) kernels.push_back(&neon_kernels);
#endif
  kernels.push_back(&portable_kernels);
  return kernels;
}

}  // namespace snug::cpu
