#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace snug {

// Told how far a long job is, on the thread that started it. It may throw to cancel the job.
using Progress = std::function<void(std::string_view step, std::uint64_t done, std::uint64_t total)>;

inline void ignore_progress(std::string_view /*step*/, std::uint64_t /*done*/, std::uint64_t /*total*/) {}

}  // namespace snug
