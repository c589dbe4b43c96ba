#pragma once

#include "base/bytes.h"

namespace snug::scheduler {

// How many bytes a second `cores` threads read from memory together. Takes some 30 ms and `buffer_size` bytes.
double measure_memory_bandwidth(int cores, Bytes buffer_size);

}  // namespace snug::scheduler
