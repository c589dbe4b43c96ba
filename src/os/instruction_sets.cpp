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

#if defined(__x86_64__)
struct Leaf {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

// All zeros for one that the processor lacks. The compilers' builtins need a run-time library that not every system
// has.
Leaf cpuid(unsigned number, unsigned part = 0) {
  Leaf leaf;
  __get_cpuid_count(number, part, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
  return leaf;
}

unsigned registers_that_the_system_saves() {
  unsigned low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

// Linux saves the tile registers only for a process that has asked.
bool may_use_tiles() {
#if defined(__linux__)
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return ::syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}
#endif

InstructionSets ask_the_processor() {
  InstructionSets sets;
#if defined(__x86_64__)
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  if (!has(cpuid(1).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return sets;
  constexpr unsigned avx_registers = 0x06;
  constexpr unsigned avx512_registers = 0xe0;
  constexpr unsigned tiles_of_bytes = 3U << 24;
  const unsigned saved = registers_that_the_system_saves();
  const Leaf features = cpuid(7);
  sets.avx2 = has(saved, avx_registers) && has(features.ebx, bit_AVX2);
  sets.avx_vnni = sets.avx2 && features.eax >= 1 && has(cpuid(7, 1).eax, bit_AVXVNNI);
  sets.avx512 = sets.avx2 && has(saved, avx512_registers) &&
                has(features.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  sets.avx512_vnni = sets.avx512 && has(features.ecx, bit_AVX512VNNI);
  sets.amx = sets.avx512_vnni && has(features.edx, tiles_of_bytes) && may_use_tiles();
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

// In a virtual machine each question takes microseconds.
InstructionSets instruction_sets() {
  static const InstructionSets sets = ask_the_processor();
  return sets;
}

}  // namespace snug::os
