#include "store/convert/vocabulary.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/strings.h"
#include "store/convert/files.h"
#include "store/convert/tokens.h"

namespace snug::store::convert {
namespace {

constexpr std::size_t max_end_tokens = 256;

// Some models leave the markers of turns without the special flag.
bool is_marker(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) || (text.starts_with("<｜") && text.ends_with("｜>"));
}

// A token past the embeddings cannot be used, and is left out.
void add_token(Tokens& tokens, std::size_t id, std::string_view text, bool special) {
  if (id >= tokens.texts.size()) return;
  tokens.texts[id] = text;
  if (tokens.types[id] == unknown || tokens.types[id] == byte) return;
  tokens.types[id] = special || is_marker(text) ? control : user_defined;
  // Gemma's runs of spaces. GGUF's readers match an added token as it is spelled.
  constexpr std::string_view space_mark = "▁";
  if (tokens.scheme == Scheme::merges && tokens.pre_tokenizer.empty() &&
      text.find_first_not_of(space_mark) == std::string_view::npos) {
    tokens.texts[id].assign(text.size() / space_mark.size(), ' ');
  }
}

// Later files overrule earlier ones. Returns whether a token takes in the blanks after it.
bool add_tokens(Tokens& tokens, const Json& oldest, const Json& settings, const Json& tokenizer) {
  for (const Json& entry : oldest.children()) add_token(tokens, entry.integer(0, INT32_MAX), entry.key(), false);
  bool strips = false;
  const auto add = [&](std::size_t id, const Json& entry) {
    add_token(tokens, id, entry["content"].text(), entry["special"].boolean_or(false));
    strips = strips || entry["rstrip"].boolean_or(false);
  };
  for (const Json& entry : settings["added_tokens_decoder"].children()) {
    std::size_t id = 0;
    const char* end = entry.key().data() + entry.key().size();
    const auto parsed = std::from_chars(entry.key().data(), end, id);
    if (parsed.ec != std::errc() || parsed.ptr != end) entry.reject("should be a token's id");
    add(id, entry);
  }
  for (const Json& entry : tokenizer["added_tokens"].children()) add(entry["id"].integer(0, INT32_MAX), entry);
  return strips;
}

Tokens read_tokens(Recipe& recipe, Repository& repository, const Json& settings) {
  const Json tokenizer = read_json(repository, "tokenizer.json");
  const auto model = tokenizer ? std::nullopt : read_file(repository, "tokenizer.model");
  if (!tokenizer && !model) fail("there is no tokenizer.json or tokenizer.model");
  Tokens tokens =
      tokenizer ? read_tokenizer_json(tokenizer, recipe.vocabulary) : read_sentencepiece(*model, recipe.vocabulary);
  const Json oldest = tokenizer ? Json() : read_json(repository, "added_tokens.json");
  const bool strips = add_tokens(tokens, oldest, settings, tokenizer);
  // GGUF has no key for that. Its readers go by the model's name.
  if (strips && recipe.architecture == "phi3" && tokens.pre_tokenizer.empty()) {
    recipe.metadata.set("general.name", "Phi-3");
  }
  for (std::size_t id = 0; id < tokens.texts.size(); ++id) {
    if (tokens.texts[id].empty()) tokens.texts[id] = fmt::format("[PAD{}]", id);
  }
  return tokens;
}

// The ids in a number or an array. Configurations write -1, or an id past the end, for a token that they lack.
std::vector<std::int32_t> valid_ids(const Json& value, const Tokens& tokens) {
  std::vector<std::int32_t> ids;
  if (!value) return ids;
  for (const Json& element : value.is_array() ? value.children() : std::vector{value}) {
    const auto id = static_cast<std::int32_t>(element.integer(INT32_MIN, INT32_MAX));
    if (id >= 0 && std::cmp_less(id, tokens.texts.size())) ids.push_back(id);
  }
  if (ids.size() > max_end_tokens) value.reject(fmt::format("lists more than {} tokens", max_end_tokens));
  return ids;
}

// The tokenizer's settings name a role's token by its text, and the model's by its id.
std::optional<std::int32_t> find_role(const Tokens& tokens, const Json& by_text, const Json& by_id) {
  if (by_text) {
    const auto found = std::ranges::find(tokens.texts, (by_text.is_text() ? by_text : by_text["content"]).text());
    if (found != tokens.texts.end()) return static_cast<std::int32_t>(found - tokens.texts.begin());
  }
  const std::vector<std::int32_t> ids = valid_ids(by_id, tokens);
  return ids.empty() ? std::nullopt : std::optional(ids.front());
}

void set_id(gguf::Metadata& metadata, std::string_view role, std::optional<std::int32_t> id) {
  if (id) metadata.set(fmt::format("tokenizer.ggml.{}_token_id", role), static_cast<std::uint32_t>(*id));
}

// llama.cpp has three keys for the tokens that end an answer, and Ollama has a list.
void add_end_tokens(gguf::Metadata& metadata, const std::vector<std::int32_t>& candidates) {
  std::vector<std::int32_t> ends;
  for (const std::int32_t id : candidates) {
    if (std::ranges::find(ends, id) == ends.end()) ends.push_back(id);
  }
  constexpr std::array roles = {"eos", "eot", "eom"};
  for (std::size_t i = 0; i < std::min(ends.size(), roles.size()); ++i) set_id(metadata, roles.at(i), ends[i]);
  if (ends.size() > 1) metadata.set("tokenizer.ggml.eos_token_ids", ends);
}

void add_roles(gguf::Metadata& metadata, const Tokens& tokens, Repository& repository, const Json& settings,
               const Json& config) {
  const Json older = read_json(repository, "special_tokens_map.json");
  const auto role = [&](std::string_view text_key, std::string_view id_key) {
    return find_role(tokens, settings[text_key].otherwise(older[text_key]), config[id_key]);
  };
  const std::optional<std::int32_t> bos = role("bos_token", "bos_token_id");
  set_id(metadata, "bos", bos);
  set_id(metadata, "unknown", role("unk_token", "unk_token_id"));
  set_id(metadata, "padding", role("pad_token", "pad_token_id"));
  metadata.set("tokenizer.ggml.add_bos_token", bos && settings["add_bos_token"].boolean_or(tokens.adds_bos));

  const Json generation = read_json(repository, "generation_config.json");
  std::vector<std::int32_t> ends = valid_ids(generation["eos_token_id"].otherwise(config["eos_token_id"]), tokens);
  if (const auto eos = role("eos_token", "eos_token_id")) ends.insert(ends.begin(), *eos);
  add_end_tokens(metadata, ends);
}

void add_templates(gguf::Metadata& metadata, Repository& repository, const Json& settings) {
  constexpr std::string_view key = "tokenizer.chat_template";
  if (const auto file = read_file(repository, "chat_template.jinja")) {
    return metadata.set(key, without_byte_order_mark(*file));
  }
  const Json templates = settings["chat_template"];
  if (templates.is_text()) return metadata.set(key, templates.text());
  for (const Json& named : templates.children()) {
    const std::string_view name = named["name"].text();
    if (name == "default") metadata.set(key, named["template"].text());
    if (name == "tool_use") metadata.set("tokenizer.chat_template.tool_use", named["template"].text());
  }
}

void add_frame(gguf::Metadata& metadata, const Tokens& tokens) {
  metadata.set("tokenizer.ggml.add_bos_token", tokens.first.has_value());
  metadata.set("tokenizer.ggml.add_eos_token", tokens.last.has_value());
  set_id(metadata, "bos", tokens.first);
  set_id(metadata, "eos", tokens.last);
}

void describe_encoder(gguf::Metadata& metadata, const Tokens& tokens) {
  const bool word_piece = tokens.scheme == Scheme::word_piece;
  metadata.set("tokenizer.ggml.model", word_piece ? "bert" : "t5");
  const auto found = std::ranges::find(tokens.types, unknown);
  if (found == tokens.types.end()) fail("tokenizer.json: the vocabulary lacks its unk_token");
  set_id(metadata, "unknown", static_cast<std::int32_t>(found - tokens.types.begin()));
  set_id(metadata, "seperator", tokens.last);  // so GGUF spells it
  metadata.set("tokenizer.ggml.add_sep_token", !word_piece);
  if (word_piece) {
    metadata.set("tokenizer.ggml.normalizer.lowercase", tokens.lower_case);
    metadata.set("tokenizer.ggml.normalizer.strip_accents", tokens.strips_accents);
    return;
  }
  metadata.set("tokenizer.ggml.scores", tokens.scores);
  metadata.set("tokenizer.ggml.add_space_prefix", tokens.adds_space);
  metadata.set("tokenizer.ggml.remove_extra_whitespaces", tokens.squeezes_spaces);
  if (tokens.character_map.empty()) return;
  metadata.set_value("tokenizer.ggml.precompiled_charsmap", {gguf::ValueType::u8, true, tokens.character_map});
}

}  // namespace

void add_vocabulary(Recipe& recipe, Repository& repository, const Json& config) {
  const Json settings = read_json(repository, "tokenizer_config.json");
  const Tokens tokens = read_tokens(recipe, repository, settings);
  gguf::Metadata& metadata = recipe.metadata;
  const bool is_byte_level = !tokens.pre_tokenizer.empty();
  metadata.set("tokenizer.ggml.model", is_byte_level ? "gpt2" : "llama");
  metadata.set("tokenizer.ggml.pre", is_byte_level ? tokens.pre_tokenizer : "default");
  metadata.set("tokenizer.ggml.tokens", tokens.texts);
  metadata.set("tokenizer.ggml.token_type", tokens.types);
  if (tokens.scheme != Scheme::merges) {
    if (recipe.architecture != "bert") fail("tokenizer.json: snug converts only BPE tokenizers for this family");
    describe_encoder(metadata, tokens);
  } else if (is_byte_level) {
    metadata.set("tokenizer.ggml.merges", tokens.merges);
  } else {
    metadata.set("tokenizer.ggml.scores", tokens.scores);
    metadata.set("tokenizer.ggml.add_space_prefix", settings["add_prefix_space"].boolean_or(tokens.adds_space));
  }
  add_roles(metadata, tokens, repository, settings, config);
  if (recipe.pooling != Pooling::none) add_frame(metadata, tokens);
  add_templates(metadata, repository, settings);
}

}  // namespace snug::store::convert
