// JSON numbers within bounds, as GBNF.
#pragma once

#include <optional>
#include <string>

namespace snug::grammar {

struct Bound {
  double value = 0;
  bool exclusive = false;
};

struct Interval {
  std::optional<Bound> low;
  std::optional<Bound> high;

  bool holds(double number) const;
};

// An expression, which is empty if no number fits. Numbers have up to 18 digits before the point and 15 after it.
std::string numbers_in(const Interval& interval, bool integers);

}  // namespace snug::grammar
