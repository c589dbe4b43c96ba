// Byte-level BPE: text is cut into words, and each word's bytes merge in the order of a list.
#include <array>

#include "text/encoder.h"
#include "text/merge_table.h"
#include "text/merger.h"
#include "text/pre_tokenizers.h"
#include "text/splitter.h"
#include "text/unicode.h"
#include "text/word_memo.h"

namespace snug::text {
namespace {

class BytePairs final : public Encoder {
 public:
  BytePairs(const gguf::Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        rules_(find_pre_tokenizer(metadata)),
        splitter_(rules_.patterns),
        merges_(metadata, vocabulary) {
    for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = vocabulary.find(std::string(1, static_cast<char>(byte)));
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    Merger merger;
    while (!text.empty()) {
      const std::string_view valid = text.substr(0, valid_prefix_size(text));
      if (valid.empty()) {
        // A byte that is not UTF-8 is a word of its own. SmolLM has no token for some, and sees U+FFFD in their place.
        const bool has_token = byte_tokens_[static_cast<unsigned char>(text.front())] != no_token;
        encode_word(has_token ? text.substr(0, 1) : replacement_character, merger, tokens);
      } else if (rules_.nfc) {
        encode_valid(to_nfc(valid), merger, tokens);
      } else {
        encode_valid(valid, merger, tokens);
      }
      text.remove_prefix(std::max<std::size_t>(valid.size(), 1));
    }
  }

  bool wants_bos() const override { return rules_.wants_bos; }
  bool adds_leading_space() const override { return false; }

 private:
  void encode_valid(std::string_view text, Merger& merger, std::vector<Token>& tokens) const {
    WordMemo memo(text.size(), tokens);
    splitter_.split(text, [&](std::string_view word) {
      memo.append(word, [&] {
        encode_word(word, merger, tokens);
        return true;
      });
    });
  }

  void encode_word(std::string_view word, Merger& merger, std::vector<Token>& tokens) const {
    if (const Token whole = rules_.ignore_merges ? vocabulary_.find(word) : no_token; whole != no_token) {
      tokens.push_back(whole);
      return;
    }
    merger.start(word.size());
    for (const unsigned char byte : word) {
      // A byte without a token is skipped, as it was when the model was trained.
      if (byte_tokens_[byte] != no_token) merger.add(byte_tokens_[byte], 1);
    }
    merger.run([&](Symbol left, Symbol right) { return merges_.find(left.token, right.token); },
               [&](Symbol symbol) { tokens.push_back(symbol.token); });
  }

  const Vocabulary& vocabulary_;
  const PreTokenizer& rules_;
  Splitter splitter_;
  MergeTable merges_;
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace

std::unique_ptr<Encoder> make_byte_pairs(const gguf::Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<BytePairs>(metadata, vocabulary);
}

}  // namespace snug::text
