#include "text/vocabulary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "text/spelling.h"
#include "text/unicode.h"

namespace snug::text {
namespace {

constexpr std::size_t max_vocabulary_bytes = std::size_t{256} << 20;

// Files often leave these out of their keys, or give them the wrong type.
struct Marker {
  std::string_view spelling;
  bool ends_answer = false;
  bool may_be_text = false;  // a normal token with this spelling is just text, as "</s>" is in Qwen's vocabulary
};

constexpr auto markers = std::to_array<Marker>({
    {"<|endoftext|>", true},
    {"<|end_of_text|>", true},
    {"<|eot_id|>", true},
    {"<|eom_id|>", true},
    {"<|im_end|>", true},
    {"<|end|>", true},
    {"<|return|>", true},
    {"<|call|>", true},
    {"<|observation|>", true},
    {"<turn|>", true},
    {"<|tool_response>", true},
    {"<start_function_response>", true},
    {"<|fim_pad|>", true},
    {"<|repo_name|>", true},
    {"<|file_sep|>", true},
    {"<｜end▁of▁sentence｜>", true},
    {"<end_of_turn>", true},
    {"<end_of_utterance>", true},
    {"</s>", true, true},
    {"<eos>", true, true},
    {"<EOT>", true, true},
    {"▁<EOT>", true},
    {"<|im_start|>"},
    {"<|im_sep|>"},
    {"<|start_header_id|>"},
    {"<|end_header_id|>"},
    {"<|system|>"},
    {"<|user|>"},
    {"<|assistant|>"},
    {"<start_of_turn>"},
    {"<start_of_image>"},
    {"<end_of_image>"},
    {"<image_soft_token>"},
    {"<s>", false, true},
    {"[INST]"},
    {"[/INST]"},
    {"[SYSTEM_PROMPT]"},
    {"[/SYSTEM_PROMPT]"},
});

bool is_enclosed(std::string_view text, std::string_view open, std::string_view close) {
  return text.size() > open.size() + close.size() && text.starts_with(open) && text.ends_with(close);
}

bool is_bracketed(std::string_view text) { return is_enclosed(text, "<", ">") || is_enclosed(text, "[", "]"); }

const Marker* find_marker(std::string_view spelling, Kind kind) {
  if (!spelling.ends_with('>') && !spelling.ends_with(']')) return nullptr;
  const auto* marker = std::ranges::find(markers, spelling, &Marker::spelling);
  return marker == markers.end() || (marker->may_be_text && kind == Kind::normal) ? nullptr : marker;
}

Scheme read_scheme(const gguf::Metadata& metadata) {
  const auto name = metadata.text("tokenizer.ggml.model");
  if (!name) fail("the model has no tokenizer: tokenizer.ggml.model is missing");
  if (*name == "llama") return Scheme::sentence_piece;
  if (*name == "gpt2") return Scheme::byte_pairs;
  if (*name == "bert") return Scheme::word_piece;
  if (*name == "t5") return Scheme::unigram;
  fail(
      "unknown tokenizer {:?} in tokenizer.ggml.model; the known ones are llama (SentencePiece), gpt2 (BPE), bert "
      "(WordPiece) and t5 (Unigram)",
      name->substr(0, 80));
}

std::vector<std::string_view> read_spellings(const gguf::Metadata& metadata) {
  auto spellings = metadata.texts("tokenizer.ggml.tokens");
  if (!spellings || spellings->empty()) fail("the model has no vocabulary: tokenizer.ggml.tokens is missing or empty");
  if (spellings->size() > max_tokens) {
    fail("tokenizer.ggml.tokens has {} tokens; the limit is {}", spellings->size(), max_tokens);
  }
  std::size_t total_bytes = 0;
  for (const std::string_view spelling : *spellings) {
    if (spelling.size() > max_token_bytes) {
      fail("tokenizer.ggml.tokens has a token of {} bytes; the limit is {}", spelling.size(), max_token_bytes);
    }
    total_bytes += spelling.size();
    if (total_bytes > max_vocabulary_bytes) {
      fail("tokenizer.ggml.tokens is over the limit of {} bytes", max_vocabulary_bytes);
    }
  }
  return std::move(*spellings);
}

Kind kind_of(std::int32_t type, std::string_view spelling, Scheme scheme) {
  enum Type { undefined, normal, unknown, control, user_defined, unused, byte };  // as GGUF numbers them
  if (spelling.empty()) return Kind::unused;
  switch (type) {
    case undefined:
    case normal:
    case byte:
      return scheme == Scheme::sentence_piece && fallback_byte(spelling) ? Kind::byte : Kind::normal;
    case unknown:
    case control:
      return Kind::control;
    case user_defined:
      return is_enclosed(spelling, "<|", "|>") || is_enclosed(spelling, "<｜", "｜>") ? Kind::control : Kind::added;
    case unused:
      return Kind::unused;
    default:
      fail("tokenizer.ggml.token_type holds {}, which is no type of token", type);
  }
}

std::vector<Kind> read_kinds(const gguf::Metadata& metadata, std::span<const std::string_view> spellings,
                             Scheme scheme) {
  const auto types = metadata.integers("tokenizer.ggml.token_type");
  if (types && types->size() != spellings.size()) {
    fail("tokenizer.ggml.token_type has {} entries for {} tokens", types->size(), spellings.size());
  }
  std::vector<Kind> kinds(spellings.size());
  for (std::size_t i = 0; i < kinds.size(); ++i) kinds[i] = kind_of(types ? (*types)[i] : 0, spellings[i], scheme);
  return kinds;
}

std::optional<Token> read_token(const gguf::Metadata& metadata, std::string_view key, Token count) {
  const auto id = metadata.integer(key);
  // Some converters write -1 for "none", signed or not.
  if (!id || *id == -1 || *id == std::numeric_limits<std::uint32_t>::max()) return std::nullopt;
  if (*id < 0 || *id >= count) fail("{} is {}, but the vocabulary has {} tokens", key, *id, count);
  return static_cast<Token>(*id);
}

struct Roles {
  Token unknown = no_token;
  Token bos = no_token;
  Token eos = no_token;
};

// Where the file does not say.
Roles usual_roles(Scheme scheme) {
  if (scheme == Scheme::sentence_piece) return {0, 1, 2};
  return scheme == Scheme::word_piece ? Roles{100, 101, 102} : Roles{};
}

std::uint32_t hash_of(std::string_view text) { return static_cast<std::uint32_t>(std::hash<std::string_view>{}(text)); }

std::uint32_t tag_of(std::uint32_t hash) { return hash % (1U << (32 - token_bits)) | 1U; }

}  // namespace

std::vector<float> read_scores(const gguf::Metadata& metadata, std::size_t count) {
  auto scores = metadata.numbers("tokenizer.ggml.scores");
  if (!scores) return std::vector<float>(count);
  if (scores->size() != count) fail("tokenizer.ggml.scores has {} entries for {} tokens", scores->size(), count);
  for (std::size_t i = 0; i < count; ++i) {
    if (std::isnan((*scores)[i])) fail("tokenizer.ggml.scores has no number for token {}", i);
  }
  return std::move(*scores);
}

Vocabulary::Vocabulary(const gguf::Metadata& metadata) : scheme_(read_scheme(metadata)) {
  const std::vector<std::string_view> spellings = read_spellings(metadata);
  kinds_ = read_kinds(metadata, spellings, scheme_);
  read_roles(metadata, spellings);
  store_bytes(spellings);
  build_index();
}

void Vocabulary::read_roles(const gguf::Metadata& metadata, std::span<const std::string_view> spellings) {
  const auto declared = [&](std::string_view key, Token usual = no_token) {
    std::optional<Token> token = read_token(metadata, key, size());
    if (usual != no_token && usual < size() && !metadata.contains(key)) token = usual;
    if (!token) return token;
    // A token such as "\n" may end an answer too, and text must still be able to spell it.
    Kind& kind = kinds_[*token];
    if (kind == Kind::added || (kind != Kind::byte && is_bracketed(spellings[*token]))) kind = Kind::control;
    return token;
  };
  const Roles usual = usual_roles(scheme_);
  if (scheme_ != Scheme::byte_pairs) unknown_ = declared("tokenizer.ggml.unknown_token_id", usual.unknown);
  bos_ = declared("tokenizer.ggml.bos_token_id", usual.bos);
  eos_ = declared("tokenizer.ggml.eos_token_id", usual.eos);
  if (scheme_ == Scheme::word_piece || scheme_ == Scheme::unigram) {
    if (metadata.contains("tokenizer.ggml.cls_token_id")) bos_ = declared("tokenizer.ggml.cls_token_id");
    separator_ = declared("tokenizer.ggml.seperator_token_id", eos_.value_or(no_token));  // so GGUF spells it
  }
  std::vector<bool> declared_ends(kinds_.size());
  for (const auto token : {eos_, declared("tokenizer.ggml.eot_token_id"), declared("tokenizer.ggml.eom_token_id")}) {
    if (token) declared_ends[*token] = true;
  }
  // Ollama's files list theirs.
  for (const Token token : metadata.integers("tokenizer.ggml.eos_token_ids").value_or(std::vector<Token>())) {
    if (token >= 0 && token < size()) declared_ends[token] = true;
  }

  for (Token token = 0; token < size(); ++token) {
    const Marker* marker = find_marker(spellings[token], kinds_[token]);
    if (marker != nullptr) kinds_[token] = Kind::control;
    if (declared_ends[token] || (marker != nullptr && marker->ends_answer)) end_tokens_.push_back(token);
  }
  // In Harmony, <|end|> stands between the reasoning and the answer.
  if (std::ranges::any_of(end_tokens_, [&](Token token) { return spellings[token] == "<|call|>"; })) {
    std::erase_if(end_tokens_, [&](Token token) { return spellings[token] == "<|end|>"; });
  }
}

void Vocabulary::store_bytes(std::span<const std::string_view> spellings) {
  offsets_.reserve(spellings.size() + 1);
  offsets_.push_back(0);
  for (Token token = 0; token < size(); ++token) {
    kinds_[token] = append_bytes(spellings[token], kinds_[token]);
    offsets_.push_back(static_cast<std::uint32_t>(bytes_.size()));
  }
  bytes_.shrink_to_fit();
}

// Returns the token's kind, which changes if its spelling turns out to be one that merging cannot reach.
Kind Vocabulary::append_bytes(std::string_view spelling, Kind kind) {
  if (kind == Kind::byte) {
    bytes_ += fallback_byte(spelling).value_or('\0');
    return kind;
  }
  // Gemma's runs of spaces are added tokens, which some converters leave as SentencePiece spells them.
  const bool spaces =
      kind == Kind::added && scheme_ == Scheme::sentence_piece && replaced(spelling, space_mark, "").empty();
  if (kind != Kind::normal && !spaces) {
    bytes_ += spelling;
    return kind;
  }
  if (scheme_ == Scheme::word_piece) {
    const bool starts_word = spelling.starts_with(space_mark);
    bytes_.append(starts_word ? " " : "").append(spelling.substr(starts_word ? space_mark.size() : 0));
    return kind;
  }
  if (scheme_ != Scheme::byte_pairs) {
    bytes_ += replaced(spelling, space_mark, " ");
    return spelling.find(' ') == std::string_view::npos ? kind : Kind::verbatim;
  }
  if (append_byte_level(spelling, bytes_)) return kind;
  bytes_.resize(offsets_.back());
  bytes_ += spelling;
  return Kind::verbatim;
}

void Vocabulary::build_index() {
  slots_.assign(kinds_.size() * 2, Slot{});
  for (Token token = 0; token < size(); ++token) {
    if (kinds_[token] != Kind::normal) continue;
    const std::uint32_t hash = hash_of(bytes(token));
    slots_[slot_of(bytes(token), hash)] = {static_cast<std::uint32_t>(token), tag_of(hash)};
    longest_bytes_ = std::max(longest_bytes_, bytes(token).size());
  }
}

Token Vocabulary::find(std::string_view text) const { return find(text, hash_of(text)); }

std::vector<Token> Vocabulary::find_each(std::span<const std::string_view> texts) const {
  std::vector<std::uint32_t> hashes(texts.size());
  std::ranges::transform(texts, hashes.begin(), hash_of);
  for (const std::uint32_t hash : hashes) __builtin_prefetch(&slots_[home_of(hash)]);
  for (const std::uint32_t hash : hashes) __builtin_prefetch(&offsets_[slots_[home_of(hash)].token]);
  for (const std::uint32_t hash : hashes) __builtin_prefetch(&bytes_[offsets_[slots_[home_of(hash)].token]]);
  std::vector<Token> tokens(texts.size());
  for (std::size_t i = 0; i < texts.size(); ++i) tokens[i] = find(texts[i], hashes[i]);
  return tokens;
}

Token Vocabulary::find(std::string_view text, std::uint32_t hash) const {
  const Slot slot = slots_[slot_of(text, hash)];
  return slot.tag == 0 ? no_token : static_cast<Token>(slot.token);
}

// The slot that holds `text`, or else the empty one where it belongs.
std::size_t Vocabulary::slot_of(std::string_view text, std::uint32_t hash) const {
  std::size_t at = home_of(hash);
  while (slots_[at].tag != 0 && (slots_[at].tag != tag_of(hash) || bytes(slots_[at].token) != text)) {
    if (++at == slots_.size()) at = 0;
  }
  return at;
}

}  // namespace snug::text
