// BERT's WordPiece: text is cleaned and cut into words, and a word into the longest tokens that spell it.
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/encoder.h"
#include "text/unicode.h"

namespace snug::text {
namespace {

constexpr int most_word_characters = 100;  // a longer word is unknown

enum class Role { dropped, space, alone, letter };

bool is_ideograph(std::int32_t code) {
  constexpr auto blocks = std::to_array<std::pair<std::int32_t, std::int32_t>>({{0x3400, 0x4DBF},
                                                                                {0x4E00, 0x9FFF},
                                                                                {0xF900, 0xFAFF},
                                                                                {0x20000, 0x2A6DF},
                                                                                {0x2A700, 0x2B81F},
                                                                                {0x2B920, 0x2CEAF},
                                                                                {0x2F800, 0x2FA1F}});
  return std::ranges::any_of(blocks, [&](auto block) { return code >= block.first && code <= block.second; });
}

Role role_of(std::int32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return Role::space;
  if (code == 0xFFFD) return Role::dropped;
  switch (utf8proc_category(code)) {
    case UTF8PROC_CATEGORY_CC:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_CO:
      return Role::dropped;
    case UTF8PROC_CATEGORY_ZS:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP:
      return Role::space;
    case UTF8PROC_CATEGORY_PC:
    case UTF8PROC_CATEGORY_PD:
    case UTF8PROC_CATEGORY_PS:
    case UTF8PROC_CATEGORY_PE:
    case UTF8PROC_CATEGORY_PI:
    case UTF8PROC_CATEGORY_PF:
    case UTF8PROC_CATEGORY_PO:
      return Role::alone;
    case UTF8PROC_CATEGORY_SM:
    case UTF8PROC_CATEGORY_SC:
    case UTF8PROC_CATEGORY_SK:
      return code < 0x80 ? Role::alone : Role::letter;
    default:
      return is_ideograph(code) ? Role::alone : Role::letter;
  }
}

// Takes characters, and appends the tokens of each word as it ends.
class Words {
 public:
  Words(const Vocabulary& vocabulary, Token unknown, std::vector<Token>& tokens)
      : vocabulary_(vocabulary), unknown_(unknown), tokens_(tokens) {}

  void add(std::int32_t code) {
    const Role role = role_of(code);
    if (role == Role::dropped) return;
    if (role != Role::letter) end_word();
    if (role == Role::space) return;
    if (++characters_ <= most_word_characters) {
      std::array<utf8proc_uint8_t, 4> bytes{};
      word_.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
    }
    if (role == Role::alone) end_word();
  }

  void end_word() {
    if (characters_ == 0) return;
    const std::size_t before = tokens_.size();
    if (characters_ > most_word_characters || !spell(word_)) {
      tokens_.resize(before);
      tokens_.push_back(unknown_);
    }
    word_.resize(1);
    characters_ = 0;
  }

 private:
  bool spell(std::string_view word) {
    while (!word.empty()) {
      std::size_t size = std::min(word.size(), vocabulary_.longest_bytes());
      Token token = no_token;
      while (size > 0 && (token = vocabulary_.find(word.substr(0, size))) == no_token) --size;
      if (size == 0 || word.substr(0, size) == " ") return false;
      tokens_.push_back(token);
      word.remove_prefix(size);
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  Token unknown_;
  std::vector<Token>& tokens_;
  std::string word_ = " ";  // a token that starts a word starts with a space
  int characters_ = 0;
};

class WordPiece final : public Encoder {
 public:
  WordPiece(const gguf::Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(vocabulary.unknown().value_or(no_token)),
        lower_case_(metadata.boolean("tokenizer.ggml.normalizer.lowercase").value_or(true)),
        strips_accents_(metadata.boolean("tokenizer.ggml.normalizer.strip_accents").value_or(lower_case_)) {
    if (unknown_ == no_token) fail("a WordPiece vocabulary needs tokenizer.ggml.unknown_token_id");
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    Words words(vocabulary_, unknown_, tokens);
    while (!text.empty()) {
      const Character character = first_character(text);
      if (character.valid()) normalise(character.code, words);
      text.remove_prefix(character.size);
    }
    words.end_word();
  }

  bool wants_bos() const override { return true; }
  bool adds_leading_space() const override { return true; }

 private:
  void normalise(std::int32_t code, Words& words) const {
    std::array<std::int32_t, 8> parts{code};
    const utf8proc_ssize_t count =
        strips_accents_ ? utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr) : 1;
    SNUG_ASSERT(count >= 0 && count <= std::ssize(parts));
    for (const std::int32_t part : std::span(parts).first(count)) {
      if (strips_accents_ && utf8proc_category(part) == UTF8PROC_CATEGORY_MN) continue;
      words.add(lower_case_ ? utf8proc_tolower(part) : part);
    }
  }

  const Vocabulary& vocabulary_;
  Token unknown_;
  bool lower_case_;
  bool strips_accents_;
};

}  // namespace

std::unique_ptr<Encoder> make_word_piece(const gguf::Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(metadata, vocabulary);
}

}  // namespace snug::text
