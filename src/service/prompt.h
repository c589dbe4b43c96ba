// From a prompt to tokens that fit a context.
#pragma once

#include <functional>
#include <span>

#include "chat/chat_template.h"
#include "service/request.h"
#include "store/definition.h"
#include "text/tokenizer.h"

namespace snug::service {

// Throws TooLong for a text far past the context, after reading only as much as shows that. A template would copy it.
void refuse_if_huge(const std::string& text, const text::Tokenizer& tokenizer, int context);

// These start with BOS where the model wants it, unless a raw prompt starts with a token. All throw TooLong.
std::vector<Token> encode_text(std::span<const text::Segment> segments, const text::Tokenizer& tokenizer, int context);
std::vector<Token> encode_raw(const Raw& raw, const text::Tokenizer& tokenizer, int context);

// Tokenizing takes many times a text's size in memory, so long texts wait for each other.
std::vector<Token> encode_in_turn(std::span<const text::Segment> segments, const text::Tokenizer& tokenizer,
                                  bool as_prompt = false);

// Throws Failure::usage for one that is not in the vocabulary.
void check_tokens(std::span<const Token> tokens, const text::Tokenizer& tokenizer);

// The tokenizer's, and the control tokens that stop strings spell, since those add no text to an answer.
std::vector<Token> end_tokens(const text::Tokenizer& tokenizer, std::span<const std::string> stop_strings);

struct InfillTokens {
  std::optional<Token> prefix;
  std::optional<Token> suffix;
  std::optional<Token> middle;
  std::optional<Token> repository;
  std::optional<Token> file;

  bool usable() const { return prefix && suffix && middle; }
};

InfillTokens find_infill_tokens(const gguf::Metadata& metadata, const text::Tokenizer& tokenizer);
std::vector<Token> encode_infill(const Infill& infill, const InfillTokens& marks, const text::Tokenizer& tokenizer,
                                 int context);

chat::Overrides overrides_of(const store::Definition& definition);

// The model's system message, unless the conversation starts with its own, then the model's messages, then the rest.
std::vector<chat::Message> with_opening(const store::Definition& definition, std::vector<chat::Message> messages);

struct Room {
  int context = 0;
  bool truncate = false;
  std::optional<int> max_tokens;  // a prompt that is cut leaves room for these, up to a quarter of the context
};

struct Fitted {
  std::vector<Token> tokens;
  int dropped = 0;
};

using Render = std::function<std::vector<text::Segment>(std::span<const chat::Message>)>;

// `earlier` goes before the messages, and is the first to be dropped.
Fitted fit_chat(std::span<const Token> earlier, std::span<const chat::Message> messages, const Render& render,
                const text::Tokenizer& tokenizer, const Room& room);

}  // namespace snug::service
