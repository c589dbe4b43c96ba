#pragma once

#include <filesystem>
#include <optional>

#include "base/bytes.h"

namespace snug::scheduler {

// In bytes a second, of the file system that holds `path`.
std::optional<double> remembered_disk_speed(const std::filesystem::path& path);

// How many bytes a second the pager would read from this file, or 0 if the file or `room` is too small to tell.
// Takes some 0.3 s at most, and a part of `room`. The figure is remembered only if it is the disk's own.
double measure_disk_speed(const std::filesystem::path& file, Bytes room);

// The remembered figure for the disk that holds `folder`, or would. Failing that, the largest file in there is
// measured. 0 if that does not show the disk's own speed.
double disk_speed_under(const std::filesystem::path& folder, Bytes room);

}  // namespace snug::scheduler
