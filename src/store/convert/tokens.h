// A vocabulary as GGUF holds it, and the two files that it can come from.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/convert/json.h"

namespace snug::store::convert {

// The values are GGUF's, and SentencePiece's.
enum TokenType : std::int32_t { normal = 1, unknown, control, user_defined, unused, byte };

enum class Scheme { merges, word_piece, unigram };

// A model may have more rows of embeddings than its tokenizer has tokens. The rest are unused.
struct Tokens {
  explicit Tokens(std::size_t size) : texts(size), types(size, unused), scores(size, lowest_score) {}

  static constexpr float lowest_score = -1e9F;

  std::vector<std::string> texts;
  std::vector<std::int32_t> types;
  std::vector<float> scores;        // SentencePiece's: the higher, the sooner a token is made
  std::vector<std::string> merges;  // byte-level BPE's
  std::string_view pre_tokenizer;   // byte-level BPE's; empty for SentencePiece
  bool adds_space = false;          // before the text
  bool adds_bos = false;

  Scheme scheme = Scheme::merges;
  std::optional<std::int32_t> first;  // the tokens that are put around a text
  std::optional<std::int32_t> last;
  bool lower_case = false;  // WordPiece's
  bool strips_accents = false;
  std::string character_map;  // Unigram's
  bool squeezes_spaces = false;
};

// Both leave out the added tokens, and throw for a tokenizer that GGUF cannot describe.
Tokens read_tokenizer_json(const Json& tokenizer, std::size_t size);
Tokens read_sentencepiece(std::string_view model, std::size_t size);

}  // namespace snug::store::convert
