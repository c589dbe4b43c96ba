#include "grammar/json_numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace snug::grammar {
namespace {

constexpr std::int64_t largest = 999'999'999'999'999'999;
constexpr std::int64_t one_whole =
    1'000'000'000'000'000;  // in the fraction's units; a double tells all these digits apart

// Both parts have the number's sign.
struct Decimal {
  std::int64_t whole = 0;
  std::int64_t fraction = 0;

  Decimal operator-() const { return {-whole, -fraction}; }
  auto operator<=>(const Decimal&) const = default;
};

// The least number that a reader will find to be past the bound, once it has rounded it to a double.
Decimal least_from(Bound bound, bool integers) {
  const double size = std::abs(bound.value);
  if (size >= 1e18) return {bound.value < 0 ? -largest : largest + 1};
  std::int64_t scale = 1;
  while (!integers && scale < one_whole && size * static_cast<double>(scale) < 1e14) scale *= 10;
  std::int64_t scaled = std::llround(bound.value * static_cast<double>(scale));
  const double read = static_cast<double>(scaled) / static_cast<double>(scale);
  if (read < bound.value || (read == bound.value && bound.exclusive)) ++scaled;
  return {scaled / scale, scaled % scale * (one_whole / scale)};
}

void add(std::string& ways, const std::string& way) { ways += ways.empty() ? way : " | " + way; }

bool all_are(std::string_view digits, char digit) { return digits.find_first_not_of(digit) == std::string_view::npos; }

std::string digits_between(std::string_view low, std::string_view high, bool fraction);

// A fraction may stop where only zeros need follow.
std::string rest_between(std::string_view low, std::string_view high, bool fraction) {
  if (low.empty()) return "";
  return fmt::format(" ({}){}", digits_between(low, high, fraction), fraction && all_are(low, '0') ? "?" : "");
}

// Both have the same number of digits.
std::string digits_between(std::string_view low, std::string_view high, bool fraction) {
  if (all_are(low, '0') && all_are(high, '9')) return fmt::format("[0-9]{{{}{}}}", fraction ? "1," : "", low.size());
  const auto way = [&](char first, char last, std::string_view from, std::string_view to) {
    return fmt::format("[{}-{}]{}", first, last, rest_between(from, to, fraction));
  };
  if (low[0] == high[0]) return way(low[0], low[0], low.substr(1), high.substr(1));
  const std::string zeros(low.size() - 1, '0');
  const std::string nines(low.size() - 1, '9');
  char first = low[0];
  char last = high[0];
  std::string ways;
  if (low.substr(1) != zeros) add(ways, way(low[0], first++, low.substr(1), nines));
  if (high.substr(1) != nines) add(ways, way(high[0], last--, zeros, high.substr(1)));
  if (first <= last) add(ways, way(first, last, zeros, nines));
  return ways;
}

std::string wholes_between(std::int64_t low, std::int64_t high) {
  const std::string from = std::to_string(low);
  const std::string to = std::to_string(high);
  if (from.size() == to.size()) return digits_between(from, to, false);
  std::string ways = digits_between(from, std::string(from.size(), '9'), false);
  if (to.size() > from.size() + 1) add(ways, fmt::format("[1-9] [0-9]{{{},{}}}", from.size(), to.size() - 2));
  add(ways, digits_between('1' + std::string(to.size() - 1, '0'), to, false));
  return ways;
}

std::string magnitudes_between(Decimal low, Decimal high, bool integers) {
  if (integers) return wholes_between(low.whole, high.whole);
  const auto way = [](std::int64_t first, std::int64_t last, std::int64_t from, std::int64_t to) {
    return fmt::format("({}) (\".\" ({})){}", wholes_between(first, last),
                       digits_between(fmt::format("{:015}", from), fmt::format("{:015}", to), true),
                       from == 0 ? "?" : "");
  };
  if (low.whole == high.whole) return way(low.whole, low.whole, low.fraction, high.fraction);
  std::string ways = way(low.whole, low.whole, low.fraction, one_whole - 1);
  if (high.whole > low.whole + 1) add(ways, way(low.whole + 1, high.whole - 1, 0, one_whole - 1));
  add(ways, way(high.whole, high.whole, 0, high.fraction));
  return ways;
}

}  // namespace

bool Interval::holds(double number) const {
  return (!low || number > low->value || (number == low->value && !low->exclusive)) &&
         (!high || number < high->value || (number == high->value && !high->exclusive));
}

std::string numbers_in(const Interval& interval, bool integers) {
  if (!interval.low && !interval.high) {
    const std::string whole = R"("-"? ("0" | [1-9] [0-9]{0,17}))";
    return integers ? whole : whole + R"( ("." [0-9]{1,17})? ([eE] [-+]? [0-9]{1,2})?)";
  }
  const Decimal low = interval.low ? least_from(*interval.low, integers) : Decimal{-largest};
  const Decimal high =
      interval.high ? -least_from({-interval.high->value, interval.high->exclusive}, integers) : Decimal{largest};
  std::string ways;
  if (high < low) return ways;
  if (high >= Decimal{}) add(ways, magnitudes_between(std::max(low, Decimal{}), high, integers));
  if (low < Decimal{}) {
    const Decimal smallest = integers ? Decimal{1, 0} : Decimal{0, 1};
    add(ways, fmt::format("\"-\" ({})", magnitudes_between(std::max(-high, smallest), -low, integers)));
  }
  return ways;
}

}  // namespace snug::grammar
