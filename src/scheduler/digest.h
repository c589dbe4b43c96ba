// Tells whether two hosts hold the same bytes. It guards against mistakes and damage, and not against a forger.
#pragma once

#include <cstdint>
#include <span>

#include "os/file.h"
#include "scheduler/words.h"

namespace snug::scheduler {

// Of every byte of the stretches, wherever they lie. It is remembered until the file changes.
std::uint64_t digest_of(const os::InputFile& file, std::span<const Stretch> stretches);

// Of at most `most_asked_bytes`, past the page cache.
std::string read_stretch(const os::InputFile& file, Stretch stretch);

// Calls `use` with each run of at most `most_asked_bytes`.
void for_each_run(std::span<const Stretch> stretches, const auto& use) {
  for (const auto& [offset, size] : stretches) {
    for (Bytes done = 0; done < size; done += most_asked_bytes) {
      use(Stretch{offset + done, std::min(most_asked_bytes, size - done)});
    }
  }
}

}  // namespace snug::scheduler
