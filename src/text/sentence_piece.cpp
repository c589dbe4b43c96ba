// SentencePiece's BPE: neighbours merge when together they spell a token, the highest score first.
#include <array>
#include <bit>
#include <bitset>
#include <cmath>

#include "base/error.h"
#include "text/encoder.h"
#include "text/merger.h"
#include "text/spelling.h"
#include "text/unicode.h"
#include "text/word_memo.h"

namespace snug::text {
namespace {

// Turns the order of scores round, and keeps ties.
std::uint32_t rank_of(float score) {
  const auto magnitude = std::bit_cast<std::uint32_t>(std::abs(score));
  constexpr std::uint32_t zero = 0x80000000;
  return score < 0 ? zero + magnitude : zero - magnitude;
}

// Of the bytes on either side of `at`.
std::size_t pair_at(std::string_view text, std::size_t at) {
  return std::size_t{static_cast<unsigned char>(text[at - 1])} << 8 | static_cast<unsigned char>(text[at]);
}

// Gemma has none, which Ollama's files do not say.
bool wants_leading_space(const gguf::Metadata& metadata) {
  const bool gemma = metadata.text("general.architecture").value_or("").starts_with("gemma");
  return metadata.boolean("tokenizer.ggml.add_space_prefix").value_or(!gemma);
}

class SentencePiece final : public Encoder {
 public:
  SentencePiece(const gguf::Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        scores_(read_scores(metadata, vocabulary.size())),
        adds_leading_space_(wants_leading_space(metadata)) {
    byte_tokens_.fill(no_token);
    for (Token token = 0; token < vocabulary.size(); ++token) {
      const std::string_view bytes = vocabulary.bytes(token);
      if (vocabulary.kind(token) == Kind::byte) byte_tokens_[static_cast<unsigned char>(bytes.front())] = token;
      for (std::size_t at = 1; at < bytes.size() && vocabulary.kind(token) == Kind::normal; ++at) {
        joined_[pair_at(bytes, at)] = true;
      }
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    const std::string spaced = std::string(adds_leading_space_ ? 1 : 0, ' ').append(replaced(text, space_mark, " "));
    Merger merger;
    WordMemo memo(spaced.size(), tokens);
    for (std::string_view rest = spaced; !rest.empty();) {
      const std::string_view word = first_word(rest);
      memo.append(word, [&] { return encode_word(word, merger, tokens); });
      rest.remove_prefix(word.size());
    }
  }

  bool wants_bos() const override { return true; }
  bool adds_leading_space() const override { return adds_leading_space_; }

 private:
  // A word ends between two characters that no token can reach across, so words merge one by one.
  std::string_view first_word(std::string_view text) const {
    std::size_t end = 1;
    while (end < text.size() && (joined_[pair_at(text, end)] || (text[end] & 0xC0) == 0x80)) ++end;
    return text.substr(0, end);
  }

  // Returns false if it met an unknown character, whose token depends on the one before.
  bool encode_word(std::string_view word, Merger& merger, std::vector<Token>& tokens) const {
    merger.start(word.size());
    for (std::string_view rest = word; !rest.empty();) {
      const std::size_t size = first_character(rest).size;
      merger.add(vocabulary_.find(rest.substr(0, size)), size);
      rest.remove_prefix(size);
    }
    const auto find = [&](Symbol left, Symbol right) {
      const Token token = vocabulary_.find(word.substr(left.begin, right.end - left.begin));
      return token == no_token ? Merge{} : Merge{rank_of(scores_[token]), token};
    };
    bool known = true;
    merger.run(find, [&](Symbol symbol) {
      if (symbol.token == no_token) {
        known = fall_back(word.substr(symbol.begin, symbol.end - symbol.begin), tokens) && known;
      } else {
        tokens.push_back(symbol.token);
      }
    });
    return known;
  }

  // A character without a token becomes its bytes. Failing that, a run of such characters is one unknown token.
  bool fall_back(std::string_view character, std::vector<Token>& tokens) const {
    if (std::ranges::none_of(character, [&](unsigned char byte) { return byte_tokens_[byte] == no_token; })) {
      for (const unsigned char byte : character) tokens.push_back(byte_tokens_[byte]);
      return true;
    }
    const std::optional<Token> unknown = vocabulary_.unknown();
    if (!unknown) fail("the vocabulary has no token for {:?}, none for its bytes, and no unknown token", character);
    if (tokens.empty() || tokens.back() != *unknown) tokens.push_back(*unknown);
    return false;
  }

  const Vocabulary& vocabulary_;
  std::vector<float> scores_;
  std::array<Token, 256> byte_tokens_{};
  bool adds_leading_space_;
  std::bitset<1U << 16> joined_;  // the pairs of bytes that some token has
};

}  // namespace

std::unique_ptr<Encoder> make_sentence_piece(const gguf::Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<SentencePiece>(metadata, vocabulary);
}

}  // namespace snug::text
