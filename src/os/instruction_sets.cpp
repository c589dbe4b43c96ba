#if defined(__x86_64__)
#include <cpuid.h>
#include <emmintrin.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include "os/bsd/sysctl.h"
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "os/processor.h"

namespace snug::os {
namespace {

// Linux saves the tile registers only for a process that has asked.
[[maybe_unused]] bool may_use_tiles() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  static const bool granted = ::syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  return granted;
#else
  return false;
#endif
}

}  // namespace

void evict_from_caches([[maybe_unused]] std::span<const std::byte> bytes) {
#if defined(__x86_64__)
  for (std::size_t i = 0; i < bytes.size(); i += cache_line) _mm_clflush(&bytes[i]);
  _mm_mfence();
#elif defined(__aarch64__)
  for (std::size_t i = 0; i < bytes.size(); i += cache_line) asm volatile("dc civac, %0" ::"r"(&bytes[i]) : "memory");
  asm volatile("dsb sy" ::: "memory");
#endif
}

InstructionSets instruction_sets() {
  InstructionSets sets;
#if defined(__x86_64__)
  // The builtin also checks that the system saves the wide registers. Clang's does not know F16C.
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  sets.avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  sets.avx_vnni = sets.avx2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
  sets.avx512 = sets.avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  sets.avx512_vnni = sets.avx512 && __builtin_cpu_supports("avx512vnni");
  constexpr unsigned tiles_of_bytes = 3U << 24;
  sets.amx = sets.avx512_vnni && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
             (edx & tiles_of_bytes) == tiles_of_bytes && may_use_tiles();
#elif defined(__aarch64__) && defined(__APPLE__)
  sets.neon_dot = sysctl_number("hw.optional.arm.FEAT_DotProd") == 1U;
  sets.neon_i8mm = sets.neon_dot && sysctl_number("hw.optional.arm.FEAT_I8MM") == 1U;
#elif defined(__aarch64__)
  const auto capabilities = [](int word) {
    unsigned long bits = 0;
#ifdef __FreeBSD__
    ::elf_aux_info(word, &bits, sizeof bits);
#else
    bits = ::getauxval(word);
#endif
    return bits;
  };
  sets.neon_dot = (capabilities(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  sets.neon_i8mm = sets.neon_dot && (capabilities(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
  return sets;
}

}  // namespace snug::os
