// Encodes plain text: what lies between added and control tokens.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "gguf/metadata.h"
#include "text/vocabulary.h"

namespace snug::text {

class Encoder {
 public:
  virtual ~Encoder() = default;

  // Appends the tokens of `text`, which is not empty and need not be valid UTF-8.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) const = 0;

  virtual bool wants_bos() const = 0;  // where the file does not say
  virtual bool adds_leading_space() const = 0;
};

// `vocabulary` must outlive the encoder.
std::unique_ptr<Encoder> make_sentence_piece(const gguf::Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<Encoder> make_byte_pairs(const gguf::Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<Encoder> make_word_piece(const gguf::Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<Encoder> make_unigram(const gguf::Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace snug::text
