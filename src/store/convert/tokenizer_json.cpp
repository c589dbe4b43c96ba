#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "base/strings.h"
#include "gguf/quote.h"
#include "store/base64.h"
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

  for (const auto& [name, its_steps] : pre_tokenizers) {
    // Llama 3's name also means that a word in the vocabulary is one token, whatever the merges say.
    const bool follows_merges = name == "llama-bpe" && !tokenizer["model"]["ignore_merges"].boolean_or(false);
    if (its_steps == steps) return follows_merges ? "dbrx" : name;
  }
  fail("tokenizer.json: snug does not know the pre-tokenizer {}. It knows {}", gguf::quote(steps),
       comma_separated(pre_tokenizers, &PreTokenizer::name));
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

void read_frame(Tokens& tokens, const Json& tokenizer) {
  const auto id_in = [](const Json& list, std::size_t index) -> std::optional<std::int32_t> {
    const std::vector<Json> items = list.children();
    return index < items.size() ? std::optional(items[index].integer(0, INT32_MAX)) : std::nullopt;
  };
  for (const Json& step : steps_of(tokenizer["post_processor"], "processors")) {
    const auto id_of = [&](const Json& part) {
      return id_in(step["special_tokens"][part["SpecialToken"]["id"].text_or("")]["ids"], 0);
    };
    if (const std::vector<Json> parts = step["single"].children(); !parts.empty()) {
      tokens.first = id_of(parts.front());
      tokens.last = id_of(parts.back());
    } else if (step["cls"]) {
      tokens.first = id_in(step["cls"], 1);
      tokens.last = id_in(step["sep"], 1);
    }
  }
}

void read_vocabulary(Tokens& tokens, const Json& model) {
  const std::size_t size = tokens.texts.size();
  for (const Json& entry : model["vocab"].children()) {
    const auto id = static_cast<std::size_t>(entry.integer(0, INT32_MAX));
    if (id >= size) entry.reject(fmt::format("has the id {}, but config.json's vocab_size is {}", id, size));
    tokens.texts[id] = entry.key();
    tokens.types[id] = normal;
  }
}

void read_merges(Tokens& tokens, const Json& tokenizer) {
  const Json model = tokenizer["model"];
  read_vocabulary(tokens, model);
  if (is_sentencepiece(tokenizer)) {
    tokens.adds_space = adds_space(tokenizer);
    score_by_merges(tokens, model);
    return;
  }
  tokens.pre_tokenizer = name_pre_tokenizer(tokenizer);
  for (const Json& merge : model["merges"].children()) {
    const auto [left, right] = halves(merge);
    tokens.merges.push_back(fmt::format("{} {}", left, right));
  }
}

void read_word_piece(Tokens& tokens, const Json& tokenizer) {
  const Json model = tokenizer["model"];
  const Json normalizer = tokenizer["normalizer"];
  if (normalizer["type"].text_or("") != "BertNormalizer" || !normalizer["handle_chinese_chars"].boolean_or(true) ||
      tokenizer["pre_tokenizer"]["type"].text_or("") != "BertPreTokenizer" ||
      model["continuing_subword_prefix"].text() != "##") {
    fail("tokenizer.json: snug converts WordPiece only with BERT's own normalizer, pre-tokenizer and ## prefix");
  }
  tokens.scheme = Scheme::word_piece;
  tokens.lower_case = normalizer["lowercase"].boolean_or(true);
  tokens.strips_accents = normalizer["strip_accents"].boolean_or(tokens.lower_case);
  read_vocabulary(tokens, model);
  // GGUF marks the tokens that start a word, and not those that go on with one.
  for (std::size_t id = 0; id < tokens.texts.size(); ++id) {
    std::string& text = tokens.texts[id];
    if (text == model["unk_token"].text()) {
      tokens.types[id] = unknown;
    } else if (!text.empty()) {
      text = text.starts_with("##") && text.size() > 2 ? text.substr(2) : fmt::format("\u2581{}", text);
    }
  }
}

void read_unigram(Tokens& tokens, const Json& tokenizer) {
  const Json model = tokenizer["model"];
  tokens.scheme = Scheme::unigram;
  tokens.adds_space = adds_space(tokenizer);
  tokens.squeezes_spaces =
      std::ranges::any_of(steps_of(tokenizer["pre_tokenizer"], "pretokenizers"),
                          [](const Json& step) { return step["type"].text() == "WhitespaceSplit"; });
  for (const Json& step : steps_of(tokenizer["normalizer"], "normalizers")) {
    const std::string_view type = step["type"].text();
    if (type == "Precompiled") {
      const std::optional<std::string> bytes = from_base64(step["precompiled_charsmap"].text_or(""));
      if (!bytes) step["precompiled_charsmap"].reject("should be base64");
      tokens.character_map = *bytes;
    } else if (type == "Strip" || step["pattern"]["Regex"].text_or("") == " {2,}") {
      tokens.squeezes_spaces = true;
    } else {
      fail("tokenizer.json: snug does not know the normalizer {} of a Unigram tokenizer", gguf::quote(type));
    }
  }
  const std::vector<Json> entries = model["vocab"].children();
  if (entries.size() > tokens.texts.size()) model["vocab"].reject("has more tokens than config.json's vocab_size");
  for (std::size_t id = 0; id < entries.size(); ++id) {
    const std::vector<Json> pair = entries[id].children();
    if (pair.size() != 2) entries[id].reject("should hold pairs of a token and its score");
    tokens.texts[id] = pair[0].text();
    tokens.scores[id] = static_cast<float>(pair[1].number());
    tokens.types[id] = normal;
  }
  tokens.types[model["unk_id"].integer(0, std::ssize(entries) - 1)] = unknown;
}

}  // namespace

Tokens read_tokenizer_json(const Json& tokenizer, std::size_t size) {
  const Json model = tokenizer["model"];
  // Old files do not name the type.
  const std::string_view type = model["type"].text_or(model["merges"]   ? "BPE"
                                                      : model["unk_id"] ? "Unigram"
                                                                        : "WordPiece");
  Tokens tokens(size);
  if (type == "BPE" && model["merges"]) {
    read_merges(tokens, tokenizer);
  } else if (type == "WordPiece") {
    read_word_piece(tokens, tokenizer);
  } else if (type == "Unigram") {
    read_unigram(tokens, tokenizer);
  } else {
    fail("tokenizer.json holds a {} tokenizer, and snug converts only BPE, WordPiece and Unigram", gguf::quote(type));
  }
  tokens.adds_bos = adds_bos(tokenizer);
  read_frame(tokens, tokenizer);
  return tokens;
}

}  // namespace snug::store::convert
