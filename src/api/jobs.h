// Hands a route's job to the service, and counts what the work and its reply take against the budget for requests.
#pragma once

#include <span>
#include <vector>

#include "api/call.h"

namespace snug::api {

// In a reply's tree and its text together.
inline constexpr Bytes cost_of_number = 64;
inline constexpr Bytes cost_of_small_object = 768;

inline constexpr Bytes cost_of_tokenizing_a_byte = 64;

Bytes cost_of(std::span<const service::Logprobs> logprobs);

// Reserves what tokenizing takes. `add_special` adds the tokens that the model wants around a text.
std::vector<Token> encode_for(Call& call, const text::Tokenizer& tokenizer, const text::Segment& text,
                              bool add_special);

// These end the reading of the body, reserve what the work and its reply take, and pass the service's warnings on.
// Agents ask every model to think, so one that cannot gets a warning; only `generate_as_asked` refuses.
service::Answers generate(Call& call, service::Generation job, const service::Listener& listener = {});
service::Answers generate_as_asked(Call& call, const service::Generation& job, const service::Listener& listener);
service::Embeddings embed(Call& call, const service::EmbeddingJob& job);
service::Rendered render(Call& call, const service::Target& target, service::Chat chat);

}  // namespace snug::api
