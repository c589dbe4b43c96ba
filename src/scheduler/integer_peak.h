#pragma once

namespace snug::scheduler {

// How many 8-bit multiply-adds a second `cores` threads do together, in registers alone. Takes some 100 ms.
double measure_integer_peak(int cores);

}  // namespace snug::scheduler
