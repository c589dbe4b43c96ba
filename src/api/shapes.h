// Pieces of replies that several protocols have in common.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "json/value.h"
#include "service/request.h"
#include "text/tokenizer.h"

namespace snug::api {

std::string new_id(std::string_view prefix);
std::int64_t unix_time(std::chrono::system_clock::time_point time = std::chrono::system_clock::now());
std::string rfc3339(std::chrono::system_clock::time_point time);  // in UTC

// The members of both. They have no key in common.
json::Object joined(json::Object first, const json::Object& second);

json::Array bytes_json(std::string_view bytes);
json::Array logprobs_json(std::span<const service::Logprobs> logprobs);
json::Object sampling_json(const engine::Sampling& sampling);  // as `read_sampling` takes it, without the seed
json::Object timings_json(const service::Usage& usage);        // llama-server's

double per_second(double tokens, service::Seconds time);

// With control tokens spelled out.
std::string spelled(std::span<const Token> tokens, const text::Tokenizer& tokenizer);

inline bool is_cut_short(service::Ending ending) {
  return ending == service::Ending::token_limit || ending == service::Ending::context_full;
}

}  // namespace snug::api
