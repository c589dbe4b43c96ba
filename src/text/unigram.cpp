// SentencePiece's Unigram, as in XLM-RoBERTa: of all ways to spell a word, the one whose scores add up highest.
#include <algorithm>
#include <cstring>
#include <string>

#include "base/error.h"
#include "text/encoder.h"
#include "text/spelling.h"
#include "text/unicode.h"

namespace snug::text {
namespace {

constexpr float unknown_penalty = 10;  // under the lowest score
constexpr std::size_t most_rule_bytes = 256;

// The file's rules for normalising: the size of a double-array trie, the trie, and then the texts that its leaves
// point to, each ended by a zero.
class CharacterMap {
 public:
  struct Match {
    std::size_t size = 0;
    std::string_view replacement;
  };

  explicit CharacterMap(const gguf::Metadata& metadata) {
    const auto entry = metadata.entries().find("tokenizer.ggml.precompiled_charsmap");
    if (entry == metadata.entries().end() || entry->second.bytes.empty()) return;
    const std::string& bytes = entry->second.bytes;
    std::uint32_t size = 0;
    std::memcpy(&size, bytes.data(), std::min(bytes.size(), sizeof size));
    if (bytes.size() < sizeof size + size || size < sizeof size) fail("{} is damaged", entry->first);
    units_.resize(size / sizeof size);
    std::memcpy(units_.data(), bytes.data() + sizeof size, units_.size() * sizeof size);
    replacements_ = bytes.substr(sizeof size + size);
  }

  // The longest rule that `text` starts with, or one of size 0.
  Match find(std::string_view text) const {
    constexpr std::uint32_t is_leaf = 1U << 31;
    constexpr std::uint32_t has_leaf = 1U << 8;
    Match match;
    std::uint32_t node = children_of(unit(0));
    for (std::size_t i = 0; i < std::min(text.size(), most_rule_bytes) && text[i] != '\0'; ++i) {
      const auto byte = static_cast<unsigned char>(text[i]);
      const std::uint32_t child = unit(node ^ byte);
      if ((child & (is_leaf | 0xFF)) != byte) break;
      node ^= byte ^ children_of(child);
      if ((child & has_leaf) == 0) continue;
      const std::size_t start = std::min<std::size_t>(unit(node) & ~is_leaf, replacements_.size());
      const std::string_view rest = std::string_view(replacements_).substr(start, most_rule_bytes);
      match = {i + 1, rest.substr(0, rest.find('\0'))};
    }
    return match;
  }

 private:
  static std::uint32_t children_of(std::uint32_t unit) { return (unit >> 10) << ((unit & (1U << 9)) >> 6); }
  std::uint32_t unit(std::uint32_t index) const { return index < units_.size() ? units_[index] : 0; }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

class Unigram final : public Encoder {
 public:
  Unigram(const gguf::Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        map_(metadata),
        scores_(read_scores(metadata, vocabulary.size())),
        unknown_(vocabulary.unknown().value_or(no_token)),
        adds_leading_space_(metadata.boolean("tokenizer.ggml.add_space_prefix").value_or(true)),
        squeezes_spaces_(metadata.boolean("tokenizer.ggml.remove_extra_whitespaces").value_or(false)) {
    if (unknown_ == no_token) fail("a Unigram vocabulary needs tokenizer.ggml.unknown_token_id");
    float lowest = 0;
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (vocabulary.kind(token) == Kind::normal) lowest = std::min(lowest, scores_[token]);
    }
    scores_[unknown_] = lowest - unknown_penalty;
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    const std::string normal = normalised(text);
    std::vector<Way> ways;
    for (std::string_view rest = normal; !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find(' ', 1));
      encode_word(word, ways, tokens);
      rest.remove_prefix(word.size());
    }
  }

  bool wants_bos() const override { return true; }
  bool adds_leading_space() const override { return adds_leading_space_; }

 private:
  // The best so far to spell a word up to some byte.
  struct Way {
    double score = 0;
    Token last = no_token;
    std::uint32_t from = 0;
  };

  std::string normalised(std::string_view text) const {
    std::string result(adds_leading_space_ ? 1 : 0, ' ');
    while (!text.empty()) {
      CharacterMap::Match match = map_.find(text);
      if (match.size == 0) {
        const Character character = first_character(text);
        match = {character.size, character.valid() ? text.substr(0, character.size) : replacement_character};
      }
      for (const char byte : match.replacement == space_mark ? " " : match.replacement) {
        if (!squeezes_spaces_ || byte != ' ' || (!result.empty() && result.back() != ' ')) result += byte;
      }
      text.remove_prefix(match.size);
    }
    if (squeezes_spaces_ && result.ends_with(' ')) result.pop_back();
    return result;
  }

  void encode_word(std::string_view word, std::vector<Way>& ways, std::vector<Token>& tokens) const {
    const auto next = [&](std::size_t at) { return at + first_character(word.substr(at)).size; };
    ways.assign(word.size() + 1, {});
    for (std::size_t from = 0; from < word.size(); from = next(from)) {
      const auto offer = [&](std::size_t end, Token token) {
        const Way way{ways[from].score + scores_[token], token, static_cast<std::uint32_t>(from)};
        if (ways[end].last == no_token || way.score > ways[end].score) ways[end] = way;
      };
      for (std::size_t end = from; end < word.size() && end - from < vocabulary_.longest_bytes();) {
        end = next(end);
        if (const Token token = vocabulary_.find(word.substr(from, end - from)); token != no_token) offer(end, token);
      }
      offer(next(from), unknown_);
    }
    const std::size_t first = tokens.size();
    for (std::size_t end = word.size(); end > 0; end = ways[end].from) {
      const bool repeats = ways[end].last == unknown_ && tokens.size() > first && tokens.back() == unknown_;
      if (!repeats) tokens.push_back(ways[end].last);
    }
    std::reverse(tokens.begin() + static_cast<std::ptrdiff_t>(first), tokens.end());
  }

  const Vocabulary& vocabulary_;
  CharacterMap map_;
  std::vector<float> scores_;
  Token unknown_;
  bool adds_leading_space_;
  bool squeezes_spaces_;
};

}  // namespace

std::unique_ptr<Encoder> make_unigram(const gguf::Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<Unigram>(metadata, vocabulary);
}

}  // namespace snug::text
