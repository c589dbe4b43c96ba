#include "engine/sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "base/error.h"

namespace snug::engine {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

constexpr Sampling plain{.temperature = 1, .top_k = 0, .top_p = 1, .repeat_penalty = 1};

// How often each of four tokens comes, whose probabilities are 0.1, 0.4, 0.2 and 0.3.
std::vector<double> shares(Sampling sampling, const std::vector<Token>& history = {}) {
  const std::vector<float> logits = {std::log(1.0F), std::log(4.0F), std::log(2.0F), std::log(3.0F)};
  Sampler sampler(4);
  std::vector<double> counts(4);
  for (sampling.seed = 0; sampling.seed < 20000; ++sampling.seed)
    counts[sampler.sample(logits, history, sampling)] += 1.0 / 20000;
  return counts;
}

template <class Field, class Number>
Sampling with(Field Sampling::*field, Number value, Sampling sampling = plain) {
  sampling.*field = static_cast<Field>(value);
  return sampling;
}

void expect_weights(const std::vector<double>& measured, std::vector<double> weights) {
  const double total = weights[0] + weights[1] + weights[2] + weights[3];
  for (std::size_t i = 0; i < weights.size(); ++i) {
    EXPECT_EQ(measured[i] == 0, weights[i] == 0) << i;
    weights[i] /= total;
  }
  EXPECT_THAT(measured, Pointwise(DoubleNear(0.012), weights));
}

TEST(Sampler, DrawsFromTheFilteredDistribution) {
  expect_weights(shares(plain), {1, 4, 2, 3});
  expect_weights(shares(with(&Sampling::temperature, 0)), {0, 1, 0, 0});
  expect_weights(shares(with(&Sampling::temperature, 1e-30)), {0, 1, 0, 0});
  expect_weights(shares(with(&Sampling::temperature, 0.5)), {1, 16, 4, 9});
  expect_weights(shares(with(&Sampling::top_k, 2)), {0, 4, 0, 3});
  expect_weights(shares(with(&Sampling::top_k, 3)), {0, 4, 2, 3});
  expect_weights(shares(with(&Sampling::top_k, 99)), {1, 4, 2, 3});
  expect_weights(shares(with(&Sampling::top_p, 0.75)), {0, 4, 2, 3});
  expect_weights(shares(with(&Sampling::top_p, 0)), {0, 1, 0, 0});
  expect_weights(shares(with(&Sampling::min_p, 0.6)), {0, 4, 0, 3});
  expect_weights(shares(with(&Sampling::min_p, 1)), {0, 1, 0, 0});
}

TEST(Sampler, PenalisesRecentTokens) {
  const std::vector<Token> history = {3, 1, 1, 2};
  expect_weights(shares(with(&Sampling::repeat_penalty, 2), history), {1, 2, std::sqrt(2), std::sqrt(3)});
  expect_weights(shares(with(&Sampling::presence_penalty, std::log(2)), history), {1, 2, 1, 1.5});
  const Sampling frequency = with(&Sampling::frequency_penalty, std::log(2));
  expect_weights(shares(with(&Sampling::repeat_last_n, -1, frequency), history), {1, 1, 1, 1.5});
  expect_weights(shares(with(&Sampling::repeat_last_n, 2, frequency), history), {1, 2, 1, 3});
  expect_weights(shares(with(&Sampling::repeat_last_n, 0, frequency), history), {1, 4, 2, 3});
}

TEST(Sampler, TopKKeepsExactlyTheBestOfMany) {
  std::vector<float> logits(1000);
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] = static_cast<float>(i) / 1000;
  std::shuffle(logits.begin(), logits.end(), std::mt19937(5));
  Sampler sampler(1000);
  std::set<float> seen;
  std::vector<Token> history;  // the draw changes with its length too
  for (int i = 0; i < 300; ++i) {
    history.push_back(sampler.sample(logits, history, with(&Sampling::top_k, 7)));
    seen.insert(logits[history.back()]);
  }
  EXPECT_EQ(seen.size(), 7);
  EXPECT_FLOAT_EQ(*seen.begin(), 0.993F);
}

class Chosen final : public Filter {
 public:
  std::vector<bool> tokens;
  bool lists = false;

  bool allows(Token token) override { return tokens[token]; }
  bool may_end() const override { return false; }
  bool list(std::span<std::uint64_t> mask, bool only_if_few) override {
    std::ranges::fill(mask, 0);
    for (std::size_t i = 0; i < tokens.size(); ++i) mask[i / 64] |= std::uint64_t{tokens[i]} << (i % 64);
    return lists || !only_if_few;
  }
};

TEST(Sampler, SteeringIsTheSameAsChangingTheLogits) {
  constexpr int vocabulary = 1003;
  std::mt19937 random(6);
  Sampler sampler(vocabulary);
  for (int round = 0; round < 300; ++round) {
    const auto any_token = [&] { return static_cast<Token>(random() % vocabulary); };
    const std::vector<Token> history = {any_token(), any_token(), vocabulary - 1};
    const std::vector<TokenValue> bias = {{history[0], 3}, {any_token(), 4}, {history[0], 2}, {any_token(), -INFINITY}};
    std::vector<float> logits;
    std::vector<float> changed;
    Chosen filter;
    filter.lists = round % 2 == 0;
    for (int token = 0; token < vocabulary; ++token) {
      logits.push_back(static_cast<float>(random() % 40) / 4 - 5);
      filter.tokens.push_back(random() % (1 + round % 50) == 0);
      changed.push_back(filter.tokens.back() ? logits.back() : -INFINITY);
    }
    for (const auto [token, value] : bias) changed[token] += value;
    const Sampling sampling{.top_k = std::array{0, 1, 5, 40, 600}[round % 5], .presence_penalty = -2, .seed = random()};
    ASSERT_EQ(sampler.sample(logits, history, sampling, {sorted_bias(bias, vocabulary), &filter}),
              sampler.sample(changed, history, sampling));
  }
}

TEST(Sampler, GivesLogProbabilities) {
  const std::vector<float> logits = {500 + std::log(1.0F), 500 + std::log(4.0F), NAN, 500 + std::log(3.0F), -INFINITY};
  Sampler sampler(5);
  std::vector<TokenValue> top;
  EXPECT_NEAR(sampler.log_probabilities(logits, 0, 0, top), std::log(0.125), 1e-4);
  EXPECT_TRUE(top.empty());
  sampler.log_probabilities(logits, 0, 20, top);
  ASSERT_EQ(top.size(), 3);
  EXPECT_EQ(std::tuple(top[0].token, top[1].token, top[2].token), std::tuple(1, 3, 0));
  EXPECT_NEAR(top[1].value, std::log(0.375), 1e-4);
}

TEST(Sampler, CopesWithLogitsThatAreNoNumbers) {
  Sampler sampler(3);
  EXPECT_EQ(sampler.sample(std::vector<float>{NAN, -INFINITY, -5}, {}, {}), 2);
  EXPECT_EQ(sampler.sample(std::vector<float>{1, INFINITY, NAN}, {}, {}), 1);
  EXPECT_THROW(sampler.sample(std::vector<float>(3, NAN), {}, {}), Error);
  EXPECT_THROW(check(with(&Sampling::temperature, NAN)), Error);
  EXPECT_THROW(check(with(&Sampling::top_p, 1.5)), Error);
}

}  // namespace
}  // namespace snug::engine
