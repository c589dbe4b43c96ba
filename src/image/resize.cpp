#include "image/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace snug::image {
namespace {

double weight_at(graph::Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == graph::Filter::bilinear) return std::max(1 - x, 0.0);
  // Keys' cubic, with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// The pixels of a line that make one of the new line, with weights in fixed point.
struct Taps {
  static constexpr int fraction_bits = 22;

  Taps(graph::Filter filter, int old_count, int new_count, int index) {
    const double scale = static_cast<double>(old_count) / new_count;
    const double spread = std::max(scale, 1.0);
    const double reach = (filter == graph::Filter::bilinear ? 1 : 2) * spread;
    const double centre = (index + 0.5) * scale;
    first = static_cast<int>(std::max(std::lround(centre - reach), 0L));
    std::vector<double> exact(std::min<long>(std::lround(centre + reach), old_count) - first);
    for (int i = 0; i < std::ssize(exact); ++i) exact[i] = weight_at(filter, (first + i + 0.5 - centre) / spread);
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (const double weight : exact) {
      weights.push_back(static_cast<int>(std::lround(std::ldexp(weight / total, fraction_bits))));
    }
  }

  void apply(const std::uint8_t* line, std::ptrdiff_t step, std::uint8_t* pixel) const {
    std::array<int, 3> sums{};
    const std::uint8_t* source = line + first * step;
    for (std::ptrdiff_t i = 0; i < std::ssize(weights); ++i) {
      for (int colour = 0; colour < 3; ++colour) sums[colour] += source[i * step + colour] * weights[i];
    }
    for (const int sum : sums) {
      *pixel++ = static_cast<std::uint8_t>(std::clamp((sum + (1 << (fraction_bits - 1))) >> fraction_bits, 0, 255));
    }
  }

  int first = 0;
  std::vector<int> weights;
};

// Gives the rows a new length and writes them as columns, so that doing it twice resizes the image.
View resize_and_transpose(const View& from, int length, graph::Filter filter, std::uint8_t* to) {
  constexpr int rows_at_once = 128;  // what they read stays in the processor's cache from one column to the next
  const View result{to, {from.size.height, length}, 3, std::ptrdiff_t{3} * from.size.height};
  for (int first = 0; first < from.size.height; first += rows_at_once) {
    for (int x = 0; x < length; ++x) {
      const Taps taps(filter, from.size.width, length, x);
      for (int y = first; y < std::min(first + rows_at_once, from.size.height); ++y) {
        taps.apply(from.origin + y * from.down, from.right, to + x * result.down + y * result.right);
      }
    }
  }
  return result;
}

}  // namespace

Size size_in_tokens(const graph::Vision& vision, Size pixels) {
  if (vision.side > 0) return {vision.side, vision.side};
  const double unit = vision.token_side();
  const auto area = static_cast<double>(pixels.area());
  const auto each_side = [&](const auto& tokens) {
    return Size{static_cast<int>(tokens(pixels.width)), static_cast<int>(tokens(pixels.height))};
  };
  Size size = each_side([&](int side) { return std::nearbyint(side / unit); });
  if (std::cmp_greater(size.area(), vision.most_tokens)) {
    const double shrinking = std::sqrt(area / (vision.most_tokens * unit * unit));
    size = each_side([&](int side) { return std::max(std::floor(side / shrinking / unit), 1.0); });
  } else if (std::cmp_less(size.area(), vision.least_tokens)) {
    const double growth = std::sqrt(vision.least_tokens * unit * unit / area);
    size = each_side([&](int side) { return std::ceil(side * growth / unit); });
  }
  // Rounding up can pass a limit that is close to the least.
  while (std::cmp_greater(size.area(), vision.most_tokens)) --(size.width > size.height ? size.width : size.height);
  return size;
}

View resize(const View& from, Size to, graph::Filter filter, std::span<std::uint8_t> work,
            std::span<std::uint8_t> result) {
  const View halfway = resize_and_transpose(from, to.width, filter, work.data());
  return resize_and_transpose(halfway, to.height, filter, result.data());
}

}  // namespace snug::image
