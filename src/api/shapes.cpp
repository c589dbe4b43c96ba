#include "api/shapes.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <random>

namespace snug::api {
namespace {

json::Object likelihood_json(const service::Likelihood& likelihood) {
  constexpr float least = -9999;  // OpenAI's stand-in for minus infinity, which JSON lacks
  return {{"id", likelihood.token},
          {"token", likelihood.bytes},
          {"bytes", bytes_json(likelihood.bytes)},
          {"logprob", std::max(likelihood.logprob, least)}};
}

void add_phase(json::Object& timings, const std::string& phase, int tokens, service::Seconds time) {
  const double milliseconds = time.count() * 1000;
  timings.append(phase + "_n", tokens);
  timings.append(phase + "_ms", milliseconds);
  timings.append(phase + "_per_token_ms", tokens > 0 ? milliseconds / tokens : 0.0);
  timings.append(phase + "_per_second", per_second(tokens, time));
}

}  // namespace

std::string new_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

std::int64_t unix_time(std::chrono::system_clock::time_point time) {
  return std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count();
}

std::string rfc3339(std::chrono::system_clock::time_point time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  const auto fraction = std::chrono::duration_cast<std::chrono::microseconds>(time - seconds);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(seconds)), fraction.count());
}

json::Object joined(json::Object first, const json::Object& second) {
  for (const auto& [key, value] : second) first.append(key, value);
  return first;
}

json::Array bytes_json(std::string_view bytes) {
  json::Array list;
  for (const char byte : bytes) list.emplace_back(static_cast<unsigned char>(byte));
  return list;
}

json::Array logprobs_json(std::span<const service::Logprobs> logprobs) {
  json::Array list;
  for (const service::Logprobs& token : logprobs) {
    json::Array top;
    for (const service::Likelihood& other : token.top) top.emplace_back(likelihood_json(other));
    json::Object entry = likelihood_json(token.chosen);
    entry.append("top_logprobs", std::move(top));
    list.emplace_back(std::move(entry));
  }
  return list;
}

json::Object sampling_json(const engine::Sampling& sampling) {
  return {{"temperature", sampling.temperature},
          {"top_k", sampling.top_k},
          {"top_p", sampling.top_p},
          {"min_p", sampling.min_p},
          {"repeat_penalty", sampling.repeat_penalty},
          {"repeat_last_n", sampling.repeat_last_n},
          {"presence_penalty", sampling.presence_penalty},
          {"frequency_penalty", sampling.frequency_penalty}};
}

json::Object timings_json(const service::Usage& usage) {
  json::Object timings{{"cache_n", usage.reused_tokens}};
  add_phase(timings, "prompt", usage.prompt_tokens - usage.reused_tokens, usage.prompt_time);
  add_phase(timings, "predicted", usage.answer_tokens, usage.answer_time);
  if (usage.drafted_tokens > 0) {
    timings.append("draft_n", usage.drafted_tokens);
    timings.append("draft_n_accepted", usage.accepted_tokens);
  }
  return timings;
}

double per_second(double tokens, service::Seconds time) { return time.count() > 0 ? tokens / time.count() : 0; }

std::string spelled(std::span<const Token> tokens, const text::Tokenizer& tokenizer) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.spelling(token);
  return text;
}

}  // namespace snug::api
