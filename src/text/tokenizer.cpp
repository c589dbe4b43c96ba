#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "text/encoder.h"
#include "text/unicode.h"
#include "text/vocabulary.h"
#include "text/whole_tokens.h"

namespace snug::text {
namespace {

constexpr std::size_t max_text_bytes = std::size_t{256} << 20;

// Segments as one text, and which stretches of it are trusted.
class JoinedText {
 public:
  explicit JoinedText(std::span<const Segment> segments) {
    std::size_t size = 0;
    for (const Segment& segment : segments) size += segment.text.size();
    if (size > max_text_bytes) fail(Failure::usage, "the text has {} bytes; the limit is {}", size, max_text_bytes);
    text_.reserve(size);
    for (const Segment& segment : segments) {
      if (segment.trusted) {
        if (trusted_.empty() || trusted_.back().end < text_.size()) trusted_.push_back({text_.size(), 0});
        trusted_.back().end = text_.size() + segment.text.size();
      }
      text_ += segment.text;
    }
  }

  std::string_view text() const { return text_; }

  std::size_t trusted_bytes_from(std::size_t at) const {
    const auto range = std::ranges::upper_bound(trusted_, at, {}, &Range::end);
    return range != trusted_.end() && range->begin <= at ? range->end - at : 0;
  }

 private:
  struct Range {
    std::size_t begin;
    std::size_t end;
  };

  std::string text_;
  std::vector<Range> trusted_;
};

// The white space that added and control tokens swallow. Only Phi's do, and GGUF has no key to say so.
enum class Strip { none, after, around };

Strip read_strip(const gguf::Metadata& metadata, Scheme scheme) {
  const bool phi = metadata.text("general.architecture") == "phi3";
  if (scheme == Scheme::byte_pairs) {
    return phi && metadata.text("tokenizer.ggml.pre") == "dbrx" ? Strip::around : Strip::none;  // Phi-4
  }
  // Some of Phi-3's files are of the architecture "llama".
  const std::string name = replaced(replaced(lower_case(metadata.text("general.name").value_or("")), "-", ""), " ", "");
  return phi || name.find("phi3") != std::string::npos ? Strip::after : Strip::none;
}

std::unique_ptr<Encoder> make_encoder(const gguf::Metadata& metadata, const Vocabulary& vocabulary) {
  if (vocabulary.scheme() == Scheme::sentence_piece) return make_sentence_piece(metadata, vocabulary);
  if (vocabulary.scheme() == Scheme::word_piece) return make_word_piece(metadata, vocabulary);
  if (vocabulary.scheme() == Scheme::unigram) return make_unigram(metadata, vocabulary);
  return make_byte_pairs(metadata, vocabulary);
}

Frame read_frame(const gguf::Metadata& metadata, const Vocabulary& vocabulary, bool wants_bos) {
  const auto list = [](std::optional<Token> token) { return token ? std::vector{*token} : std::vector<Token>(); };
  // BERT's is always the same, and its files' flags differ with the age of their converter.
  if (vocabulary.scheme() == Scheme::word_piece) {
    return {list(vocabulary.bos()), list(vocabulary.separator()), list(vocabulary.separator())};
  }
  const bool wants_eos =
      metadata.boolean("tokenizer.ggml.add_eos_token").value_or(vocabulary.scheme() == Scheme::unigram);
  Frame frame{.start = list(wants_bos ? vocabulary.bos() : std::nullopt),
              .end = list(wants_eos ? vocabulary.eos() : std::nullopt)};
  frame.between = frame.end;
  const std::optional<Token> separator = vocabulary.separator();
  if (separator && metadata.boolean("tokenizer.ggml.add_sep_token").value_or(true)) frame.between.push_back(*separator);
  return frame;
}

}  // namespace

struct Tokenizer::State {
  explicit State(const gguf::Metadata& metadata)
      : vocabulary(metadata),
        whole_tokens(vocabulary),
        encoder(make_encoder(metadata, vocabulary)),
        wants_bos(metadata.boolean("tokenizer.ggml.add_bos_token").value_or(encoder->wants_bos())),
        frame(read_frame(metadata, vocabulary, wants_bos)),
        strip(read_strip(metadata, vocabulary.scheme())) {}

  bool holds(Token token) const { return token >= 0 && token < vocabulary.size(); }

  bool strips_after(Token token) const {
    if (strip != Strip::after) return strip == Strip::around;
    const std::string_view spelling = vocabulary.bytes(token);
    return spelling != "<unk>" && spelling != "<s>" && spelling != "<|endoftext|>";
  }

  void encode_plain(std::string_view text, std::vector<Token>& tokens) const {
    if (!text.empty()) encoder->encode(text, tokens);
  }

  Vocabulary vocabulary;
  WholeTokens whole_tokens;
  std::unique_ptr<Encoder> encoder;
  bool wants_bos;
  Frame frame;
  Strip strip;
};

Tokenizer::Tokenizer(const gguf::Metadata& metadata) : state_(std::make_unique<State>(metadata)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::span<const Segment> segments) const {
  std::vector<Token> tokens;
  for (auto first = segments.begin();;) {
    const auto end = std::find_if(first, segments.end(), [](const Segment& segment) { return segment.repeats > 0; });
    encode_text({first, end}, tokens);
    if (end == segments.end()) return tokens;
    tokens.insert(tokens.end(), static_cast<std::size_t>(end->repeats), end->token);
    first = end + 1;
  }
}

void Tokenizer::encode_text(std::span<const Segment> segments, std::vector<Token>& tokens) const {
  const JoinedText joined(segments);
  const std::string_view text = joined.text();
  const WholeTokens& whole_tokens = state_->whole_tokens;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Token token = whole_tokens.may_start_with(text[at])
                            ? whole_tokens.longest_prefix(text.substr(at), joined.trusted_bytes_from(at))
                            : no_token;
    if (token == no_token) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(done, at - done);
    state_->encode_plain(state_->strip == Strip::around ? without_trailing_white_space(before) : before, tokens);
    tokens.push_back(token);
    at += state_->vocabulary.bytes(token).size();
    if (state_->strips_after(token)) at = text.size() - without_leading_white_space(text.substr(at)).size();
    done = at;
  }
  state_->encode_plain(text.substr(done), tokens);
}

std::vector<Token> Tokenizer::encode_prompt(std::span<const Segment> segments) const {
  std::vector<Token> tokens = encode(segments);
  const std::optional<Token> first = bos();
  if (state_->wants_bos && first && (tokens.empty() || tokens.front() != *first)) tokens.insert(tokens.begin(), *first);
  return tokens;
}

std::string_view Tokenizer::piece(Token token) const {
  if (!state_->holds(token)) return {};
  const Kind kind = state_->vocabulary.kind(token);
  return kind == Kind::control || kind == Kind::unused ? std::string_view() : state_->vocabulary.bytes(token);
}

std::string_view Tokenizer::spelling(Token token) const {
  return state_->holds(token) ? state_->vocabulary.bytes(token) : std::string_view();
}

bool Tokenizer::adds_leading_space() const { return state_->encoder->adds_leading_space(); }
const Frame& Tokenizer::frame() const { return state_->frame; }
std::optional<Token> Tokenizer::bos() const { return state_->vocabulary.bos(); }
std::optional<Token> Tokenizer::eos() const { return state_->vocabulary.eos(); }
std::span<const Token> Tokenizer::end_tokens() const { return state_->vocabulary.end_tokens(); }
std::size_t Tokenizer::size() const { return state_->vocabulary.size(); }

}  // namespace snug::text
