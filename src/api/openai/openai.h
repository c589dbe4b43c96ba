// OpenAI's routes, and the readers that they share.
#pragma once

#include "api/call.h"

namespace snug::api::openai {

void chat_completions(Call& call);
void completions(Call& call);
void responses(Call& call);

// What the library may ask of a chat, beyond OpenAI's fields.
struct ChatExtras {
  bool truncate = false;
  std::optional<std::string> go_template;
};
void answer_chat(Call& call, const ChatExtras& extras);

// The body gives the rest of the job.
void answer_embeddings(Call& call, bool normalise, bool truncate);

// The conversation in the body of a chat completion.
service::Chat read_chat(const Field& body);

// A text or a list of parts, as either chat completions or responses spell them.
void read_content(const Field& content, chat::Message& message);

// After the tools, since it may leave some out.
void read_tool_choice(const Field& body, service::Chat& chat);
void read_template_variables(const Field& body, service::Chat& chat);

// Counts as read the fields that are only about OpenAI's accounts and machines.
void pass_over_bookkeeping(const Field& body);

}  // namespace snug::api::openai
