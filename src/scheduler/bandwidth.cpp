// A buffer larger than the caches would not fit a small plan. So a small one is evicted from them before each read.
#include "scheduler/bandwidth.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

#include "os/pages.h"
#include "os/processor.h"

namespace snug::scheduler {
namespace {

using Clock = std::chrono::steady_clock;

// With more, each one's share would take too little time to measure.
constexpr int max_readers = 16;
constexpr int max_rounds = 16;
constexpr std::chrono::milliseconds time_allowed(25);

struct Reading {
  Clock::time_point start;
  Clock::time_point end;
};

// One byte brings its whole line, so the speed does not depend on the instruction set or the compiler.
Reading read_lines(std::span<const std::byte> share) {
  const volatile std::byte* bytes = share.data();
  const Clock::time_point start = Clock::now();
  for (std::size_t i = 0; i < share.size(); i += os::cache_line) {
    [[maybe_unused]] const std::byte byte = bytes[i];
  }
  return {start, Clock::now()};
}

double speed(Bytes bytes, const Reading& reading) {
  const Clock::duration time = std::max<Clock::duration>(reading.end - reading.start, std::chrono::microseconds(1));
  return static_cast<double>(bytes) / std::chrono::duration<double>(time).count();
}

// The readers of one round start together, and sleeping would wake them too far apart.
std::vector<Reading> run_round(std::span<const std::byte> buffer, Bytes share_size, int readers) {
  std::vector<Reading> readings(readers);
  std::atomic<int> awaited = readers;
  const auto read = [&](int reader) {
    const std::span<const std::byte> share = buffer.subspan(reader * share_size, share_size);
    os::evict_from_caches(share);
    for (--awaited; awaited > 0;) std::this_thread::yield();
    readings[reader] = read_lines(share);
  };
  std::vector<std::jthread> threads;
  threads.reserve(readers);
  try {
    for (int reader = 1; reader < readers; ++reader) threads.emplace_back(read, reader);
  } catch (const std::system_error&) {
    awaited -= readers - 1 - static_cast<int>(threads.size());  // a limit on threads: measure with those there are
  }
  const std::size_t started = threads.size() + 1;
  read(0);
  threads.clear();
  readings.resize(started);
  return readings;
}

}  // namespace

double measure_memory_bandwidth(int cores, Bytes buffer_size) {
  const Clock::time_point deadline = Clock::now() + time_allowed;
  const int readers = std::min(cores, max_readers);
  const Bytes share_size = buffer_size / readers;
  const os::Pages buffer(buffer_size);
  std::memset(buffer.bytes().data(), 1, buffer_size);  // untouched pages are all one page of zeros

  // Other work only ever slows a round down, so the best is the truest. On a busy machine that may be one reader's.
  double best = 0;
  for (int round = 0; round < max_rounds && (round == 0 || Clock::now() < deadline); ++round) {
    const std::vector<Reading> readings = run_round(buffer.bytes(), share_size, readers);
    Reading all = readings.front();
    for (const Reading& reading : readings) {
      all = {std::min(all.start, reading.start), std::max(all.end, reading.end)};
      best = std::max(best, speed(share_size, reading));
    }
    best = std::max(best, speed(share_size * readings.size(), all));
  }
  return best;
}

}  // namespace snug::scheduler
