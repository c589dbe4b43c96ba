#include "scheduler/integer_peak.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace snug::scheduler {

double measure_integer_peak(int cores, bool prompts) {
  using std::chrono::steady_clock;
  constexpr int tries = 8;
  constexpr std::chrono::milliseconds long_enough(2);
  constexpr int pieces_per_core = 64;  // so that unequal cores end together

  const cpu::Kernels& kernels = *cpu::available_kernels().front();
  const auto peak = prompts && kernels.tile_peak != nullptr ? kernels.tile_peak : kernels.peak;
  cpu::ThreadPool pool(cores);
  double best = 0;  // other work only ever slows a try down
  for (int rounds = 256, tried = 0; tried < tries;) {
    std::atomic<std::uint64_t> done = 0;
    const steady_clock::time_point start = steady_clock::now();
    pool.for_each(cores * pieces_per_core, 1, [&](int /*piece*/) { done += peak(rounds); });
    const std::chrono::duration<double> time = steady_clock::now() - start;
    best = std::max(best, static_cast<double>(done) / time.count());
    if (time < long_enough) {
      rounds *= 2;
    } else {
      ++tried;
    }
  }
  return best;
}

}  // namespace snug::scheduler
