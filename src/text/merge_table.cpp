#include "text/merge_table.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "text/spelling.h"

namespace snug::text {
namespace {

constexpr int rank_bits = 64 - 2 * token_bits;
constexpr std::size_t max_merges = std::size_t{1} << rank_bits;

std::uint64_t pack(Token right, std::uint64_t rank, Token result) {
  return (static_cast<std::uint64_t>(right) << rank_bits | rank) << token_bits | static_cast<std::uint64_t>(result);
}

Token right_of(std::uint64_t entry) { return static_cast<Token>(entry >> (rank_bits + token_bits)); }

Merge merge_of(std::uint64_t entry) {
  return {static_cast<std::uint32_t>((entry >> token_bits) % max_merges), static_cast<Token>(entry % max_tokens)};
}

struct Rule {
  Token left = no_token;
  Token right = no_token;
  Token result = no_token;
};

// Appends the merge's bytes to `bytes`, and views of its left part, its right part and the whole to `texts`.
void parse_merge(std::string_view merge, std::string& bytes, std::vector<std::string_view>& texts) {
  const std::size_t space = merge.find(' ', 1);
  if (space == std::string_view::npos || space + 1 == merge.size()) {
    fail("tokenizer.ggml.merges holds {:?}, which is not two tokens with a space between them", merge.substr(0, 80));
  }
  const std::size_t begin = bytes.size();
  if (!append_byte_level(merge.substr(0, space), bytes)) return;
  const std::size_t left_size = bytes.size() - begin;
  if (!append_byte_level(merge.substr(space + 1), bytes)) return;
  const std::string_view whole = std::string_view(bytes).substr(begin);
  texts.insert(texts.end(), {whole.substr(0, left_size), whole.substr(left_size), whole});
}

// Leaves out a merge that names an added or control token, or one that was pruned from the vocabulary.
void append_rules(std::span<const std::string_view> merges, const Vocabulary& vocabulary, std::vector<Rule>& rules) {
  std::size_t spelled_bytes = 0;
  for (const std::string_view merge : merges) spelled_bytes += merge.size();
  std::string bytes;
  bytes.reserve(spelled_bytes);  // so that the views into it last
  std::vector<std::string_view> texts;
  texts.reserve(3 * merges.size());
  for (const std::string_view merge : merges) parse_merge(merge, bytes, texts);
  const std::vector<Token> tokens = vocabulary.find_each(texts);
  for (std::size_t i = 0; i < tokens.size(); i += 3) {
    const Rule rule = {tokens[i], tokens[i + 1], tokens[i + 2]};
    if (rule.left != no_token && rule.right != no_token && rule.result != no_token) rules.push_back(rule);
  }
}

std::vector<Rule> read_rules(const gguf::Metadata& metadata, const Vocabulary& vocabulary) {
  const auto merges = metadata.texts("tokenizer.ggml.merges");
  if (!merges) fail("the BPE tokenizer has no merges: tokenizer.ggml.merges is missing");
  if (merges->size() > max_merges) {
    fail("tokenizer.ggml.merges has {} merges; the limit is {}", merges->size(), max_merges);
  }
  std::vector<Rule> rules;
  rules.reserve(merges->size());
  constexpr std::size_t batch = 32;
  for (std::size_t at = 0; at < merges->size(); at += batch) {
    append_rules(std::span(*merges).subspan(at, std::min(batch, merges->size() - at)), vocabulary, rules);
  }
  return rules;
}

}  // namespace

MergeTable::MergeTable(const gguf::Metadata& metadata, const Vocabulary& vocabulary) : starts_(vocabulary.size() + 1) {
  const std::vector<Rule> rules = read_rules(metadata, vocabulary);

  // A counting sort by the left token: each start begins at its group's end and is counted down.
  for (const Rule& rule : rules) ++starts_[rule.left];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  entries_.resize(rules.size());
  for (std::size_t rank = 0; rank < rules.size(); ++rank) {
    entries_[--starts_[rules[rank].left]] = pack(rules[rank].right, rank, rules[rank].result);
  }
  for (Token left = 0; left < vocabulary.size(); ++left) {
    std::sort(entries_.begin() + starts_[left], entries_.begin() + starts_[left + 1]);
  }
}

// Of a merge that is listed twice the last counts, as in Hugging Face's tokenizers.
Merge MergeTable::find(Token left, Token right) const {
  std::uint32_t at = starts_[left];
  std::uint32_t count = starts_[left + 1] - at;
  if (count == 0) return {};
  // Unlike std::upper_bound, this compiles to no branch on the data, which could not be predicted.
  while (count > 1) {
    const std::uint32_t half = count / 2;
    at += right_of(entries_[at + half]) <= right ? half : 0;
    count -= half;
  }
  return right_of(entries_[at]) == right ? merge_of(entries_[at]) : Merge{};
}

}  // namespace snug::text
