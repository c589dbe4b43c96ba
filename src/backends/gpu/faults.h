// The failures that tests ask of a card through SNUG_TEST_GPU_FAULT. docs/gpu.md lists them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace snug::gpu {

struct Faults {
  // What the card reports.
  std::optional<Bytes> free;
  std::optional<Bytes> shared;
  std::optional<Bytes> max_allocation;
  std::optional<Bytes> max_tensor;
  std::optional<Bytes> allowance;
  std::optional<Bytes> bandwidth;

  // What it does.
  std::optional<Bytes> grant;
  std::optional<Bytes> largest;
  std::optional<Bytes> warm_up;

  // The allocation or the run, counted from 1, at which something happens.
  std::optional<Bytes> refuse;
  std::optional<Bytes> refuse_from;
  std::optional<Bytes> abort_allocation;
  std::optional<Bytes> abort_run;
  std::optional<Bytes> crash_run;
  std::optional<Bytes> lose_run;
  std::optional<Bytes> exit_run;
  std::optional<Bytes> abort_probe;  // 1: while the cards are listed; 2: while this one is timed

  std::string once_path;
  std::string log_path;

  // Whether `event` happens at this count. With `once_path`, only the first does, in any process.
  bool strikes(const std::optional<Bytes>& event, Bytes count) const;
  void log(std::string_view line) const;
};

// Throws Failure::usage for a setting that it does not know.
Faults parse_faults(std::string_view text, std::string_view device);
Faults read_faults(std::string_view device);

}  // namespace snug::gpu
