// Each group tries several spacings of its codes and keeps the best least-squares line through them. The lines are then
// rounded to the block's units, up or down, whichever leaves less error. Four groups go at once, one in each lane.
#include "gguf/fit.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/half.h"
#include "gguf/types.h"

namespace snug::gguf {
namespace {

constexpr std::size_t lanes = 4;
using Lanes = float __attribute__((vector_size(lanes * sizeof(float))));

constexpr Lanes zero = {};

Lanes least(Lanes a, Lanes b) { return a < b ? a : b; }
Lanes most(Lanes a, Lanes b) { return a > b ? a : b; }
Lanes magnitude(Lanes a) { return most(a, -a); }
Lanes ratio(Lanes a, Lanes b) { return magnitude(b) > 1e-30F ? a / b : zero; }

struct Range {
  float low;
  float high;

  // Floats near 1.5 * 2^23 have no fraction, so the sum rounds.
  Lanes nearest(Lanes value) const { return (least(most(value, zero + low), zero + high) + 0x1.8p23F) - 0x1.8p23F; }
};

// weight = scale * code - minimum
struct Line {
  Lanes scale = {};
  Lanes minimum = {};
};

template <std::size_t Size, bool HasMinimum>
class Groups {
 public:
  Groups(const float* weights, Range codes) : codes_(codes) {
    Lanes squares = {};
    for (std::size_t i = 0; i < Size; ++i) {
      for (std::size_t lane = 0; lane < lanes; ++lane) x_[i][lane] = weights[lane * Size + i];
      squares += x_[i] * x_[i];
    }
    Lanes typical = {};
    for (std::size_t lane = 0; lane < lanes; ++lane) typical[lane] = std::sqrt(squares[lane] / Size);
    for (std::size_t i = 0; i < Size; ++i) {
      // Large weights matter more to a model than their share of the squared error: in an output matrix, they meet the
      // largest activations. A line with a minimum needs the small ones too, to place it.
      const Lanes size = ratio(magnitude(x_[i]), typical);
      importance_[i] = HasMinimum ? 1 + size : size * size;
      sum_ += importance_[i];
      sum_x_ += importance_[i] * x_[i];
    }
  }

  Line best_line() {
    Lanes low = {};
    Lanes high = x_[0];
    for (const Lanes x : x_) {
      low = least(low, x);
      high = most(high, x);
    }
    for (int step = -8; step <= 10; ++step) {
      const float stretch = static_cast<float>(step) / 10;
      if constexpr (HasMinimum) {
        // The lowest code lies in turn at the lowest weight, a little above it, and a little below.
        const Lanes scale = (high - low) / (codes_.high + stretch);
        consider({scale, -low - scale * (0.25F * static_cast<float>((step + 9) % 3 - 1))});
      } else {
        // The lowest code is the largest in magnitude, so it goes to the largest weight.
        consider({(high > -low ? high : low) / (codes_.low + stretch), zero});
      }
    }
    consider(best_);
    return best_;
  }

  // Stores the line's nearest multiples of the units, and the codes for them, for the groups from `first` on.
  void round_into(Fit& fit, std::size_t first, Line line, Range multiples) const {
    const Lanes scale = ratio(line.scale, zero + fit.scale_unit);
    const Lanes minimum = ratio(line.minimum, zero + fit.minimum_unit);
    const auto in_units = [&](Line counts) {
      return Line{counts.scale * fit.scale_unit, counts.minimum * fit.minimum_unit};
    };
    Line best;
    Lanes least_error = zero + INFINITY;
    for (int way = 0; way < (HasMinimum ? 4 : 2); ++way) {
      const Line counts = {multiples.nearest(scale + (way % 2 == 0 ? -0.5F : 0.5F)),
                           multiples.nearest(minimum + (way < 2 ? -0.5F : 0.5F))};
      const Lanes error = error_of(in_units(counts));
      best = better_of(error, least_error, counts, best);
    }

    const Line rounded = in_units(best);
    const Lanes inverse = ratio(zero + 1, rounded.scale);
    for (std::size_t i = 0; i < Size; ++i) {
      const Lanes code = code_of(i, rounded, inverse);
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        fit.codes[(first + lane) * Size + i] = static_cast<std::int8_t>(code[lane]);
      }
    }
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      fit.scales[first + lane] = static_cast<int>(best.scale[lane]);
      fit.minimums[first + lane] = static_cast<int>(best.minimum[lane]);
    }
  }

 private:
  static Line better_of(Lanes error, Lanes& least_error, Line line, Line best) {
    const auto better = error < least_error;
    least_error = least(error, least_error);
    return {better ? line.scale : best.scale, better ? line.minimum : best.minimum};
  }

  Lanes code_of(std::size_t i, Line line, Lanes inverse_scale) const {
    return codes_.nearest((x_[i] + line.minimum) * inverse_scale);
  }

  Lanes error_of(Line line) const {
    const Lanes inverse = ratio(zero + 1, line.scale);
    Lanes error = {};
    for (std::size_t i = 0; i < Size; ++i) {
      const Lanes miss = line.scale * code_of(i, line, inverse) - line.minimum - x_[i];
      error += importance_[i] * miss * miss;
    }
    return error;
  }

  // Takes the codes that `guess` gives, and fits a line to them.
  void consider(Line guess) {
    const Lanes inverse = ratio(zero + 1, guess.scale);
    Lanes sum_c = {};
    Lanes sum_cc = {};
    Lanes sum_cx = {};
    for (std::size_t i = 0; i < Size; ++i) {
      const Lanes code = code_of(i, guess, inverse);
      const Lanes weighted = importance_[i] * code;
      sum_c += weighted;
      sum_cc += weighted * code;
      sum_cx += weighted * x_[i];
    }
    Line line = {ratio(sum_cx, sum_cc), zero};
    if constexpr (HasMinimum) {
      const Lanes slope = ratio(sum_ * sum_cx - sum_c * sum_x_, sum_ * sum_cc - sum_c * sum_c);
      const Lanes minimum = (slope * sum_c - sum_x_) / sum_;
      line = {minimum > 0 ? slope : line.scale, most(minimum, zero)};
    }
    // A least-squares line's error, less a term that is the same for all lines.
    best_ = better_of(line.minimum * sum_x_ - line.scale * sum_cx, least_error_, line, best_);
  }

  Range codes_;
  std::array<Lanes, Size> x_ = {};
  std::array<Lanes, Size> importance_ = {};
  Lanes sum_ = {};
  Lanes sum_x_ = {};
  Line best_;
  Lanes least_error_ = {};
};

template <std::size_t Count>
float extreme(const std::array<Line, Count>& lines, Lanes Line::*field) {
  float result = 0;
  for (const Line& line : lines) {
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      if (std::abs((line.*field)[lane]) > std::abs(result)) result = (line.*field)[lane];
    }
  }
  return result;
}

// Rounds away from zero: small units are subnormal in F16, and one rounded down would leave the extreme out of reach.
float unit(float value) {
  const std::uint16_t half = to_f16(value);
  return from_f16(std::abs(from_f16(half)) < std::abs(value) ? half + 1 : half);
}

template <typename Four, std::size_t Count>
Fit fit_block(std::array<Four, Count> groups, Range multiples) {
  std::array<Line, Count> lines;
  for (std::size_t i = 0; i < Count; ++i) lines[i] = groups[i].best_line();
  const float widest = multiples.low < 0 ? multiples.low : multiples.high;
  Fit fit{unit(extreme(lines, &Line::scale) / widest), unit(extreme(lines, &Line::minimum) / widest)};
  for (std::size_t i = 0; i < Count; ++i) groups[i].round_into(fit, i * lanes, lines[i], multiples);
  return fit;
}

Range signed_range(int bits) {
  const auto half = static_cast<float>(1 << (bits - 1));
  return {-half, half - 1};
}

float farthest(std::span<const float> values) {
  return std::ranges::max(values, {}, [](float value) { return std::abs(value); });
}

// The nearest of IQ4's values, for each half step from -128.
constexpr auto iq4_codes = [] {
  std::array<std::int8_t, 512> codes = {};
  std::int8_t code = 0;
  for (int step = 0; step < 512; ++step) {
    if (code < 15 && step - 256 >= iq4_values[code] + iq4_values[code + 1]) ++code;
    codes[step] = code;
  }
  return codes;
}();

// 32 weights for IQ4's values, which are not evenly spaced.
class UnevenGroup {
 public:
  explicit UnevenGroup(const float* weights) : x_(weights, 32) {}

  void encode(float scale, std::int8_t* codes) const {
    const float steps = std::abs(scale) > 1e-30F ? 2 / scale : 0;
    for (const float x : x_) *codes++ = iq4_codes[static_cast<int>(std::clamp(x * steps + 256, 0.0F, 511.0F))];
  }

  // The largest weight goes in turn to the highest value, and to places around the lowest.
  float best_scale() const {
    const float largest = farthest(x_);
    float best = 0;
    double most_explained = 0;
    for (int step = -8; step <= 7; ++step) {
      std::array<std::int8_t, 32> codes = {};
      encode(largest / static_cast<float>(step == -8 ? iq4_values.back() : iq4_values.front() + step), codes.data());
      double sum_cx = 0;
      double sum_cc = 0;
      for (std::size_t i = 0; i < codes.size(); ++i) {
        const double weighted = double{x_[i]} * x_[i] * iq4_values[codes[i]];
        sum_cx += weighted * x_[i];
        sum_cc += weighted * iq4_values[codes[i]];
      }
      if (sum_cx * sum_cx <= most_explained * sum_cc) continue;
      most_explained = sum_cx * sum_cx / sum_cc;
      best = static_cast<float>(sum_cx / sum_cc);
    }
    return best;
  }

 private:
  std::span<const float> x_;
};

}  // namespace

Fit fit_with_minimums(const float* weights, int top_code) {
  using Four = Groups<32, true>;
  const Range codes = {0, static_cast<float>(top_code)};
  return fit_block(std::array{Four(weights, codes), Four(weights + 128, codes)}, {0, 63});
}

Fit fit_in_two_bits(const float* weights) {
  const auto four = [weights](std::size_t i) { return Groups<16, true>(weights + i * 64, {0, 3}); };
  return fit_block(std::array{four(0), four(1), four(2), four(3)}, {0, 15});
}

Fit fit_around_zero(const float* weights, int code_bits, int scale_bits) {
  const auto four = [&](std::size_t i) { return Groups<16, false>(weights + i * 64, signed_range(code_bits)); };
  return fit_block(std::array{four(0), four(1), four(2), four(3)}, signed_range(scale_bits));
}

Fit fit_iq4_group(const float* weights) {
  const UnevenGroup group(weights);
  Fit fit{.scale_unit = from_f16(to_f16(group.best_scale())), .scales = {1}};
  group.encode(fit.scale_unit, fit.codes.data());
  return fit;
}

Fit fit_iq4_groups(const float* weights) {
  std::array<float, 8> scales = {};
  for (std::size_t i = 0; i < scales.size(); ++i) scales[i] = UnevenGroup(weights + i * 32).best_scale();
  Fit fit{.scale_unit = unit(farthest(scales) / -32)};
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const float multiple = signed_range(6).nearest(ratio(zero + scales[i], zero + fit.scale_unit))[0];
    fit.scales[i] = static_cast<int>(multiple);
    UnevenGroup(weights + i * 32).encode(multiple * fit.scale_unit, &fit.codes[i * 32]);
  }
  return fit;
}

}  // namespace snug::gguf
