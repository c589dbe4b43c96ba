#pragma once

#include <optional>

namespace snug::plan {

// The largest of [least, most] that passes a test which, once failed, stays failed. The result has always passed.
template <class Test>
std::optional<int> largest_passing(int least, int most, const Test& passes) {
  if (least > most) return std::nullopt;
  if (passes(most)) return most;
  if (least == most || !passes(least)) return std::nullopt;
  for (--most; least < most;) {
    const int middle = most - (most - least) / 2;
    if (passes(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

}  // namespace snug::plan
