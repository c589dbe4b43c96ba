// The JSON that describes a machine: what `snug machine --json` prints and `--machine` reads.
#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"
#include "plan/machine.h"

namespace snug::plan {

inline constexpr Bytes max_machine_file = 1 * MiB;

// Throws an Error that names the key at fault. The caller adds the file's name.
Machine parse_machine(std::string_view json);

// Indented, without a final newline. Sizes are in bytes, and bandwidths in bytes a second.
std::string format_machine(const Machine& machine);

}  // namespace snug::plan
