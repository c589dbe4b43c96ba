// How far a long job is: a bar on a terminal, a plain line now and then elsewhere, and nothing for a quick job.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/progress.h"
#include "cli/console.h"

namespace snug::cli {

enum class Unit { bytes, tokens };

// Decides what to show and when, and prints nothing itself.
class ProgressMeter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  ProgressMeter(Unit unit, bool draws_bar, Time start);

  // Returns whether a line is due. A `total` of 0 is unknown.
  bool update(std::string_view step, std::uint64_t done, std::uint64_t total, Time now);

  std::string plain_line() const;
  std::string bar_line(int columns) const;  // narrower than `columns`

 private:
  struct Reading {
    std::uint64_t done = 0;
    Time time;
  };

  std::string figures() const;
  std::string pace() const;

  Unit unit_;
  std::chrono::milliseconds interval_;
  Time due_;
  std::string step_;
  std::uint64_t total_ = 0;
  Reading first_;  // of this step
  Reading latest_;
};

// Shows one job, from its first update until `finish` or destruction.
class ProgressDisplay {
 public:
  ProgressDisplay(Console& console, Unit unit) : console_(console), unit_(unit) {}
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { finish(); }

  void update(std::string_view step, std::uint64_t done, std::uint64_t total);
  void finish();

  Progress callback();

 private:
  Console& console_;
  Unit unit_;
  bool draws_bar_ = is_capable_terminal(os::Stream::error);
  std::optional<ProgressMeter> meter_;
};

}  // namespace snug::cli
