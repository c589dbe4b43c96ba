// Text to tokens and back, from the vocabulary in a GGUF file.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "gguf/metadata.h"

namespace snug::text {

// A stretch of a prompt. Only trusted text, such as a template's own, can spell a control token.
struct Segment {
  std::string text;
  bool trusted = false;
  int repeats = 0;  // so many of `token` stand in place of the text, as an image's do
  Token token = 0;
};

// What surrounds a text to embed, or a pair of texts to score.
struct Frame {
  std::vector<Token> start;
  std::vector<Token> between;
  std::vector<Token> end;
};

// Immutable, and so thread-safe. It keeps no reference to the metadata.
class Tokenizer {
 public:
  explicit Tokenizer(const gguf::Metadata& metadata);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Encodes the segments as one text, so their borders change nothing but which control tokens count. Adds no token.
  // Bytes that are not UTF-8 become byte tokens.
  std::vector<Token> encode(std::span<const Segment> segments) const;

  // As `encode`, and starts with one BOS token if the model wants one.
  std::vector<Token> encode_prompt(std::span<const Segment> segments) const;

  // The bytes that a token adds to an answer: none for a control token, or for one beyond the vocabulary (a model may
  // pad its logits). They may be part of a character.
  std::string_view piece(Token token) const;

  // The text that `encode` reads as this control token, such as "<s>".
  std::string_view spelling(Token token) const;

  // SentencePiece puts a space before every text, so its models start a turn with one that is not part of the answer.
  // Pass this to AnswerStream for a chat answer, but not where the answer continues the prompt's own text.
  bool adds_leading_space() const;

  const Frame& frame() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  std::span<const Token> end_tokens() const;  // all that end an answer
  std::size_t size() const;

 private:
  void encode_text(std::span<const Segment> segments, std::vector<Token>& tokens) const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::text
