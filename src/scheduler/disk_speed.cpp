#include "scheduler/disk_speed.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>

#include "base/error.h"
#include "memory/ring.h"
#include "os/accounting.h"
#include "scheduler/remembered.h"

namespace snug::scheduler {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr Bytes slot_bytes = os::Pages::huge_page;
constexpr Bytes piece_bytes = slot_bytes - memory::Ring::piece_slack;
constexpr int most_slots = memory::Ring::most_threads;
constexpr Bytes smallest_telling_file = 64 * MiB;
constexpr Bytes most_pieces = 512;
constexpr Bytes pieces_in_a_run = 16;  // the pager, too, reads in order
constexpr std::chrono::milliseconds time_to_start_reads(200);

struct DiskReading {
  Bytes bytes = 0;
  double seconds = 0;
};

// Runs are spread over the file, since its start is often in the page cache.
Bytes offset_of(Bytes piece, Bytes pieces, Bytes file_size) {
  const Bytes stride = (file_size / piece_bytes - pieces) / divide_up(pieces, pieces_in_a_run);
  return (piece + (piece / pieces_in_a_run + 1) * stride) * piece_bytes;
}

DiskReading read_for_a_moment(const os::InputFile& file, int slots) {
  memory::Ledger ledger(slots * slot_bytes);
  memory::Ring ring(ledger, slots, slot_bytes);
  const Bytes pieces = std::min(file.size() / piece_bytes, most_pieces);
  const Clock::time_point start = Clock::now();
  std::deque<int> reading;
  Bytes started = 0;
  for (Bytes done = 0;; ++done) {
    // Each read that ends allows one more at a time, or a slow disk would take seconds over the first few.
    while (started < pieces && reading.size() <= done && (done == 0 || Clock::now() < start + time_to_start_reads)) {
      const auto slot = ring.start({memory::FilePiece{&file, offset_of(started, pieces, file.size()), piece_bytes}});
      if (!slot) break;
      reading.push_back(*slot);
      ++started;
    }
    if (reading.empty()) return {done * piece_bytes, std::chrono::duration<double>(Clock::now() - start).count()};
    while (!ring.arrived(reading.front())) ring.wait();
    ring.release(reading.front());
    reading.pop_front();
  }
}

Record record_for(const std::filesystem::path& path) { return {"disk", os::file_system_id(path)}; }

// Empty if there is none. The folder may be anything that a user names, so the search is bounded.
fs::path largest_file_under(const fs::path& folder) {
  fs::path largest;
  Bytes largest_size = 0;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
  for (int left = 10'000; left > 0 && !error && entry != fs::end(entry); --left, entry.increment(error)) {
    std::error_code not_a_file;
    const Bytes size = entry->file_size(not_a_file);
    if (not_a_file || size <= largest_size) continue;
    largest = entry->path();
    largest_size = size;
  }
  return largest;
}

}  // namespace

std::optional<double> remembered_disk_speed(const std::filesystem::path& path) {
  const auto speeds = record_for(path).recall_speeds(1);
  return speeds ? std::optional(speeds->front()) : std::nullopt;
}

double measure_disk_speed(const std::filesystem::path& file, Bytes room) {
  const os::InputFile input(file);
  const int slots = static_cast<int>(std::min<Bytes>(room / 4 / slot_bytes, most_slots));
  if (slots == 0 || input.size() < most_slots * slot_bytes) return 0;
  const Bytes fetched_before = os::bytes_from_storage();
  DiskReading reading;
  try {
    reading = read_for_a_moment(input, slots);
  } catch (const Error& error) {
    if (error.failure() == Failure::memory) return 0;
    throw;
  }
  os::restart_resident_peak();  // the slots are gone before a worker starts, so they are no part of a run's peak

  const double speed = std::round(static_cast<double>(reading.bytes) / reading.seconds);
  const bool from_the_disk = os::bytes_from_storage() - fetched_before >= reading.bytes / 10 * 9;
  if (from_the_disk && slots == most_slots && input.size() >= smallest_telling_file) {
    return record_for(file).remember_speeds({speed}).front();
  }
  return speed;
}

double disk_speed_under(const fs::path& folder, Bytes room) {
  std::error_code ignored;
  fs::path path = fs::is_regular_file(folder, ignored) ? folder : largest_file_under(folder);
  if (path.empty()) {
    path = fs::absolute(folder, ignored);
    while (path.has_relative_path() && !fs::exists(path, ignored)) path = path.parent_path();
  } else if (!remembered_disk_speed(path)) {
    try {
      measure_disk_speed(path, room);
    } catch (const Error&) {
      return 0;  // nobody asked for this file
    }
  }
  return remembered_disk_speed(path).value_or(0);
}

}  // namespace snug::scheduler
