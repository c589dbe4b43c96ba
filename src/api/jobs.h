// What requests to OpenAI's, Anthropic's and llama-server's routes have in common.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/call.h"

namespace snug::api {

// In a reply's tree and its text together.
inline constexpr Bytes cost_of_number = 64;
inline constexpr Bytes cost_of_small_object = 768;

inline constexpr Bytes cost_of_tokenizing_a_byte = 64;

Bytes cost_of(std::span<const service::Logprobs> logprobs);

// Counts as read a field that changes no answer, whatever it holds: a label, or a hint to a cache.
inline void pass_over(const Field& field) { static_cast<void>(field.whole()); }

std::string required_string(const Field& field);

// Joins the parts of a message's content.
void append_part(std::string& content, std::string_view part);

// Joins the last message to the one before it, if that has the same role. Many templates take no such pair.
void join_last(std::vector<chat::Message>& messages);

// The file in base64, bare or in a data: URL. Any other URL is refused, and never fetched.
std::string decode_image(const Field& field);

// A text, or a list of texts and token ids.
service::Raw read_raw(const Field& field);

// One prompt, or a list of them. A list that holds a number is one.
std::vector<service::Raw> read_raws(const Field& field);

// {"type": "text" | "json_object" | "json_schema"}, with the schema beside the type or under `json_schema`.
std::optional<json::Value> read_output_format(const Field& format);

void read_effort(const Field& effort, service::Chat& chat);

service::Target read_target(const Field& body);

// The target, and the sampling and constraints that llama-server takes on all its routes. No prompt, nor token limit.
service::Generation read_generation(const Field& body);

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
