#include "engine/sampling.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace snug::engine {
namespace {

void check_range(const char* name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  fail(Failure::usage, "{} is {:g}, and must be from {:.10g} to {:.10g}", name, value, least, most);
}

}  // namespace

void check(const Sampling& sampling) {
  check_range("the temperature", sampling.temperature, 0, 1000);
  check_range("top-k", sampling.top_k, 0, INT32_MAX);
  check_range("top-p", sampling.top_p, 0, 1);
  check_range("min-p", sampling.min_p, 0, 1);
  check_range("the repeat penalty", sampling.repeat_penalty, 0, 1000);
  check_range("the presence penalty", sampling.presence_penalty, -1000, 1000);
  check_range("the frequency penalty", sampling.frequency_penalty, -1000, 1000);
  check_range("repeat-last-n", sampling.repeat_last_n, -1, INT32_MAX);
}

void check_top_logprobs(int count) { check_range("the number of top log probabilities", count, 0, max_top_logprobs); }

std::vector<TokenValue> sorted_bias(std::vector<TokenValue> bias, int vocabulary) {
  check_range("the number of biased tokens", static_cast<double>(bias.size()), 0, 65536);
  std::ranges::stable_sort(bias, {}, &TokenValue::token);
  std::size_t count = 0;
  for (const auto [token, value] : bias) {
    check_range("a token of the logit bias", token, 0, vocabulary - 1);
    if (value != -INFINITY) check_range("a logit bias", value, -1e30, 1e30);
    if (count == 0 || bias[count - 1].token != token) bias[count++] = {token, 0};
    bias[count - 1].value += value;
  }
  return {bias.begin(), bias.begin() + static_cast<std::ptrdiff_t>(count)};
}

}  // namespace snug::engine
