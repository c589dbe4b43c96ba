#include "backends/cpu/recurrence.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/kernels/delta_rule.h"
#include "os/processor.h"

namespace snug::cpu {
namespace {

using backends::no_slot;
using backends::StateStep;
using graph::max_state_head_size;
using graph::max_taps;

struct Baseline : Vectors<4> {
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
};

using DeltaKernel = void (*)(const DeltaJob&);

DeltaKernel choose_delta_kernel() {
#if defined(__x86_64__)
  if (os::instruction_sets().avx2) return delta_rule_avx2;
#endif
  return delta_rule<Baseline>;
}

constexpr int strip_channels = 256;
using Strip = std::array<float, strip_channels>;

// `count` is a multiple of 16.
float dot(const float* a, const float* b, int count) {
  std::array<float, 16> sums{};
  for (int first = 0; first < count; first += std::ssize(sums)) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += a[first + i] * b[first + i];
  }
  for (std::size_t half = sums.size() / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

// What one head's panels share of a token.
struct HeadToken {
  std::array<float, max_state_head_size> key;
  std::array<float, max_state_head_size> query;
  float fading;
  float rate;
  float overlap;
};

class DeltaHead {
 public:
  DeltaHead(const graph::DeltaRule& rule, const DeltaOperands& operands, int head)
      : rule_(rule),
        operands_(operands),
        head_(head),
        key_head_(rule.tiled ? head % rule.key_heads : head / (rule.value_heads / rule.key_heads)),
        keys_width_(static_cast<std::size_t>(rule.key_heads) * rule.key_size),
        values_width_(static_cast<std::size_t>(rule.value_heads) * rule.value_size) {}

  // A few tokens at a time, so that a panel stays in the nearest cache for all of them.
  void run(const float* from, float* to, int first_row, int end_row) const {
    static const DeltaKernel kernel = choose_delta_kernel();
    std::array<HeadToken, 8> tokens;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (int first = first_row; first < end_row; first += std::ssize(tokens), from = to) {
      const int count = std::min<int>(tokens.size(), end_row - first);
      for (int i = 0; i < count; ++i) prepare(first + i, tokens[i]);
      for (int column = 0; column < rule_.value_size; column += state_panel_columns) {
        const int panel = column * rule_.key_size;
        const int at = head_ * rule_.value_size + column;
        for (int i = 0; i < count; ++i) {
          const HeadToken& token = tokens[i];
          kernel({(i == 0 ? from : to) + panel, to + panel, rule_.key_size, token.key.data(), token.query.data(),
                  heads_of(first + i) + 2 * keys_width_ + at, operands_.results + (first + i) * values_width_ + at,
                  token.fading, token.rate, token.overlap});
        }
      }
    }
  }

 private:
  const float* heads_of(int row) const { return operands_.heads + row * (2 * keys_width_ + values_width_); }

  void scale_to(float length, const float* vector, float* result) const {
    const float factor = length / std::sqrt(dot(vector, vector, rule_.key_size) + rule_.epsilon);
    for (int i = 0; i < rule_.key_size; ++i) result[i] = vector[i] * factor;
  }

  void prepare(int row, HeadToken& token) const {
    const float* query = heads_of(row) + key_head_ * rule_.key_size;
    scale_to(1 / std::sqrt(static_cast<float>(rule_.key_size)), query, token.query.data());
    scale_to(1, query + keys_width_, token.key.data());
    token.overlap = dot(token.key.data(), token.query.data(), rule_.key_size);

    const int at = row * rule_.value_heads + head_;
    token.rate = 1 / (1 + std::exp(-operands_.rates[at]));
    const float logit = operands_.fadings[at] + operands_.decay_bias[head_];
    const float power = operands_.decay[head_] * (logit > 20 ? logit : std::log1p(std::exp(logit)));
    token.fading = power < -40 ? 0 : std::exp(power);  // or the state would fade into slow subnormal numbers
  }

  const graph::DeltaRule& rule_;
  const DeltaOperands& operands_;
  int head_;
  int key_head_;
  std::size_t keys_width_;
  std::size_t values_width_;
};

}  // namespace

void convolve(ThreadPool& pool, const Kernels& kernels, const Recurrence& recurrence, int taps,
              std::span<const float> weights, const float* inputs, float* results) {
  const std::size_t channels = weights.size() / taps;
  pool.for_each(divide_up(static_cast<int>(channels), strip_channels), 1, [&](int strip) {
    const std::size_t first = static_cast<std::size_t>(strip) * strip_channels;
    const int count = static_cast<int>(std::min<std::size_t>(strip_channels, channels - first));
    std::array<Strip, max_taps> by_tap;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (int tap = 0; tap < taps; ++tap) {
      for (int i = 0; i < count; ++i) by_tap[tap][i] = weights[(first + i) * taps + tap];
    }
    for (const StateStep& step : recurrence.steps) {
      // The step's inputs, after those that the state holds.
      const auto input = [&](int index) -> const float* {
        static constexpr Strip zeros{};
        if (index >= taps - 1) return inputs + (step.first_row + index - (taps - 1)) * channels + first;
        if (step.from == no_slot) return zeros.data();
        return recurrence.states.inputs(recurrence.layer, step.from) + index * channels + first;
      };
      for (int row = 0; row < step.rows; ++row) {
        float* sums = results + (step.first_row + row) * channels + first;
        std::fill_n(sums, count, 0);
        for (int tap = 0; tap < taps; ++tap) {
          const float* numbers = input(row + tap);
          for (int i = 0; i < count; ++i) sums[i] += numbers[i] * by_tap[tap][i];
        }
        kernels.silu(sums, count);
      }
      float* kept = recurrence.states.inputs(recurrence.layer, step.to) + first;
      for (int index = 0; index < taps - 1; ++index)
        std::copy_n(input(step.rows + index), count, kept + index * channels);
    }
  });
}

void apply_delta_rule(ThreadPool& pool, const Recurrence& recurrence, const graph::DeltaRule& rule,
                      const DeltaOperands& operands) {
  const std::size_t numbers = static_cast<std::size_t>(rule.key_size) * rule.value_size;
  pool.for_each(rule.value_heads, 1, [&](int head) {
    const auto state = [&](int slot) { return recurrence.states.matrices(recurrence.layer, slot) + head * numbers; };
    for (const StateStep& step : recurrence.steps) {
      if (step.from == no_slot) std::fill_n(state(step.to), numbers, 0);
      DeltaHead(rule, operands, head)
          .run(state(step.from == no_slot ? step.to : step.from), state(step.to), step.first_row,
               step.first_row + step.rows);
    }
  });
}

}  // namespace snug::cpu
