#pragma once

namespace snug::scheduler {

// How many 8-bit multiply-adds a second `cores` threads do together, in registers alone. Takes some 100 ms.
// For `prompts`, that is in tile registers if the processor has them.
double measure_integer_peak(int cores, bool prompts = false);

}  // namespace snug::scheduler
