#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "gguf/quote.h"
#include "store/convert/tokens.h"

namespace snug::store::convert {
namespace {

// GGUF has only a name for the way that text is cut into words. These are the ways, as `describe` writes them.
struct PreTokenizer {
  std::string_view name;
  std::string_view steps;
};

#define SNUG_CONTRACTIONS R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"
#define SNUG_LEAD R"([^\r\n\p{L}\p{N}]?)"
#define SNUG_UPPER R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"
#define SNUG_LOWER R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"
#define SNUG_SPACES R"(|\s*[\r\n]+|\s+(?!\S)|\s+ ByteLevel)"

constexpr auto pre_tokenizers = std::to_array<PreTokenizer>({
    {"gpt-2", "Words ByteLevel"},
    {"smollm", "Digits Words ByteLevel"},
    {"llama-bpe", SNUG_CONTRACTIONS "|" SNUG_LEAD R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)" SNUG_SPACES},
    {"qwen2", SNUG_CONTRACTIONS "|" SNUG_LEAD R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)" SNUG_SPACES},
    {"tekken", SNUG_LEAD SNUG_UPPER "*" SNUG_LOWER "+|" SNUG_LEAD SNUG_UPPER "+" SNUG_LOWER
                                    R"(*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*)" SNUG_SPACES},
    {"gpt-4o", SNUG_LEAD SNUG_UPPER "*" SNUG_LOWER "+" SNUG_CONTRACTIONS "?|" SNUG_LEAD SNUG_UPPER "+" SNUG_LOWER
                                    "*" SNUG_CONTRACTIONS R"(?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*)" SNUG_SPACES},
});

// A stage of a tokenizer is missing, one step, or a sequence of steps under the key `list`.
std::vector<Json> steps_of(const Json& stage, std::string_view list) {
  if (!stage) return {};
  return stage["type"].text() == "Sequence" ? stage[list].children() : std::vector{stage};
}

std::string describe(const Json& step) {
  const std::string_view type = step["type"].text();
  if (type == "ByteLevel") {
    return fmt::format("{}{}ByteLevel", step["add_prefix_space"].boolean_or(false) ? "PrefixSpace " : "",
                       step["use_regex"].boolean_or(true) ? "Words " : "");
  }
  if (type == "Digits" && !step["individual_digits"].boolean_or(false)) return "Numbers";
  if (type != "Split") return std::string(type);
  // The known patterns match all text, so keeping only the matches is the same as isolating them.
  const std::string_view behavior = step["behavior"].text();
  const bool isolates = behavior == "Isolated" || (behavior == "Removed" && step["invert"].boolean_or(false));
  return std::string(isolates ? step["pattern"]["Regex"].text_or(type) : type);
}

std::string_view name_pre_tokenizer(const Json& tokenizer) {
  std::string steps;
  for (const Json& step : steps_of(tokenizer["normalizer"], "normalizers")) {
    if (step["type"].text() != "NFC") steps.append(step["type"].text()).append(" ");
  }
  for (const Json& step : steps_of(tokenizer["pre_tokenizer"], "pretokenizers")) steps += describe(step) + " ";
  if (!steps.empty()) steps.pop_back();

  std::string known;
  for (const auto& [name, its_steps] : pre_tokenizers) {
    // Llama 3's name also means that a word in the vocabulary is one token, whatever the merges say.
    const bool follows_merges = name == "llama-bpe" && !tokenizer["model"]["ignore_merges"].boolean_or(false);
    if (its_steps == steps) return follows_merges ? "dbrx" : name;
    known.append(known.empty() ? "" : ", ").append(name);
  }
  fail("tokenizer.json: snug does not know the pre-tokenizer {}. It knows {}", gguf::quote(steps), known);
}

// Byte-level vocabularies spell every byte already, so the flag means nothing in them.
bool is_sentencepiece(const Json& tokenizer) {
  const auto is_byte_level = [](const Json& step) { return step["type"].text() == "ByteLevel"; };
  return tokenizer["model"]["byte_fallback"].boolean_or(false) &&
         std::ranges::none_of(steps_of(tokenizer["pre_tokenizer"], "pretokenizers"), is_byte_level);
}

bool adds_space(const Json& tokenizer) {
  const auto prepends = [](const Json& step) {
    const std::string_view type = step["type"].text();
    return type == "Prepend" || (type == "Metaspace" && step["prepend_scheme"].text_or("") != "never" &&
                                 step["add_prefix_space"].boolean_or(true));
  };
  return std::ranges::any_of(steps_of(tokenizer["normalizer"], "normalizers"), prepends) ||
         std::ranges::any_of(steps_of(tokenizer["pre_tokenizer"], "pretokenizers"), prepends);
}

bool adds_bos(const Json& tokenizer) {
  return std::ranges::any_of(steps_of(tokenizer["post_processor"], "processors"), [](const Json& step) {
    const std::vector<Json> parts = step["single"].children();
    return !parts.empty() && static_cast<bool>(parts[0]["SpecialToken"]);
  });
}

// A merge is "left right", or in newer files ["left", "right"].
std::pair<std::string_view, std::string_view> halves(const Json& merge) {
  if (merge.is_text()) {
    const std::string_view text = merge.text();
    const std::size_t space = text.find(' ');
    if (space != std::string_view::npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (const std::vector<Json> pair = merge.children(); pair.size() == 2) {
    return {pair[0].text(), pair[1].text()};
  }
  merge.reject("should hold pairs of tokens");
}

// SentencePiece ranks tokens where tokenizer.json ranks merges: a token gets the rank of the first merge that makes it.
void score_by_merges(Tokens& tokens, const Json& model) {
  std::unordered_map<std::string_view, std::size_t> ids;
  const std::string_view unknown_text = model["unk_token"].text_or("<unk>");
  for (std::size_t id = 0; id < tokens.texts.size(); ++id) {
    const std::string& text = tokens.texts[id];
    ids.emplace(text, id);
    if (text.size() == 6 && text.starts_with("<0x") && text.ends_with('>')) tokens.types[id] = byte;
    if (text == unknown_text) tokens.types[id] = unknown;
  }
  float score = 0;
  for (const Json& merge : model["merges"].children()) {
    const auto [left, right] = halves(merge);
    const auto made = ids.find(std::string(left).append(right));
    if (made != ids.end()) tokens.scores[made->second] = std::max(tokens.scores[made->second], score);
    score -= 1;
  }
}

}  // namespace

Tokens read_tokenizer_json(const Json& tokenizer, std::size_t size) {
  const Json model = tokenizer["model"];
  if (model["type"].text_or("BPE") != "BPE" || !model["merges"]) {
    fail("tokenizer.json holds a {} tokenizer, and snug converts only BPE", gguf::quote(model["type"].text_or("")));
  }
  Tokens tokens(size);
  for (const Json& entry : model["vocab"].children()) {
    const auto id = static_cast<std::size_t>(entry.integer(0, INT32_MAX));
    if (id >= size) entry.reject(fmt::format("has the id {}, but config.json's vocab_size is {}", id, size));
    tokens.texts[id] = entry.key();
    tokens.types[id] = normal;
  }
  tokens.adds_bos = adds_bos(tokenizer);
  if (is_sentencepiece(tokenizer)) {
    tokens.adds_space = adds_space(tokenizer);
    score_by_merges(tokens, model);
    return tokens;
  }
  tokens.pre_tokenizer = name_pre_tokenizer(tokenizer);
  for (const Json& merge : model["merges"].children()) {
    const auto [left, right] = halves(merge);
    tokens.merges.push_back(fmt::format("{} {}", left, right));
  }
  return tokens;
}

}  // namespace snug::store::convert
