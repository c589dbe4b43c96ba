#include "service/prompt.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

namespace snug::service {
namespace {

using text::Segment;
using text::Tokenizer;

// Tokenizing takes many times a text's size in memory, so a huge one is counted in pieces.
constexpr std::size_t piece_bytes = 256 * KiB;
constexpr std::size_t short_text_bytes = 16 * KiB;
constexpr std::int64_t tokens_per_cut = 64;  // more than cutting a word adds

std::size_t size_of(std::span<const Segment> segments) {
  std::size_t size = 0;
  for (const Segment& segment : segments) size += segment.text.size();
  return size;
}

// Gives each piece's count of tokens to `go_on`, until that returns false.
void count_pieces(std::span<const Segment> segments, const Tokenizer& tokenizer,
                  const std::function<bool(std::int64_t)>& go_on) {
  std::vector<Segment> piece;
  std::size_t size = 0;
  for (const Segment& segment : segments) {
    for (std::string_view rest = segment.text; !rest.empty();) {
      piece.push_back({std::string(rest.substr(0, piece_bytes - size)), segment.trusted});
      rest.remove_prefix(piece.back().text.size());
      size += piece.back().text.size();
      if (size < piece_bytes) continue;
      if (!go_on(std::ssize(encode_in_turn(piece, tokenizer)))) return;
      piece.clear();
      size = 0;
    }
  }
  go_on(std::ssize(encode_in_turn(piece, tokenizer)));
}

// Exact up to one piece, and beyond that to a token or two in each.
std::int64_t count_tokens(std::span<const Segment> segments, const Tokenizer& tokenizer) {
  if (size_of(segments) <= piece_bytes) return std::ssize(encode_in_turn(segments, tokenizer, true));
  std::int64_t total = std::ssize(tokenizer.encode_prompt({}));
  for (const Segment& segment : segments) total += segment.repeats;
  count_pieces(segments, tokenizer, [&](std::int64_t tokens) {
    total += tokens;
    return true;
  });
  return total;
}

// A lower bound on the tokens, which stops growing soon after it has passed the context.
std::int64_t fewest_tokens(std::span<const Segment> segments, const Tokenizer& tokenizer, int context) {
  std::int64_t fewest = 0;
  if (size_of(segments) <= std::max(piece_bytes, static_cast<std::size_t>(context))) return fewest;
  count_pieces(segments, tokenizer, [&](std::int64_t tokens) {
    fewest += tokens - tokens_per_cut;
    return fewest <= context;
  });
  return fewest;
}

std::optional<std::vector<Token>> encoded_if_within(std::span<const Segment> segments, const Tokenizer& tokenizer,
                                                    int limit) {
  if (fewest_tokens(segments, tokenizer, limit) > limit) return std::nullopt;
  std::vector<Token> tokens = encode_in_turn(segments, tokenizer, true);
  if (std::ssize(tokens) > limit) return std::nullopt;
  return tokens;
}

void check_length(std::int64_t tokens, int context) {
  if (tokens > context) throw TooLong(tokens, context);
}

void check_fewest(std::int64_t tokens, int context) {
  if (tokens > context) throw TooLong(tokens, context, true);
}

// Joins texts and tokens into a prompt.
class Joiner {
 public:
  Joiner(const Tokenizer& tokenizer, int context) : tokenizer_(tokenizer), context_(context) {}

  void add(Token token) { tokens_.push_back(token); }

  // At the start, it brings BOS with it.
  void add(const std::string& text, bool trusted) {
    const std::array segments{Segment{text, trusted}};
    const std::int64_t fewest = fewest_tokens(segments, tokenizer_, context_);
    if (fewest > context_ || std::ssize(tokens_) > context_)
      throw TooLong(std::ssize(tokens_) + fewest, context_, true);
    const std::vector<Token> more = encode_in_turn(segments, tokenizer_, tokens_.empty());
    tokens_.insert(tokens_.end(), more.begin(), more.end());
  }

  std::vector<Token> take() {
    check_length(std::ssize(tokens_), context_);
    return std::move(tokens_);
  }

 private:
  const Tokenizer& tokenizer_;
  int context_;
  std::vector<Token> tokens_;
};

std::optional<Token> token_spelled(const std::string& spelling, const Tokenizer& tokenizer) {
  const std::vector<Token> tokens = tokenizer.encode(std::array{Segment{spelling, true}});
  if (tokens.size() != 1 || tokenizer.spelling(tokens[0]) != spelling) return std::nullopt;
  return tokens[0];
}

std::size_t last_user_message(std::span<const chat::Message> messages) {
  for (std::size_t i = messages.size(); i-- > 0;) {
    if (messages[i].role == "user") return i;
  }
  return messages.size();
}

// Where a conversation can resume once its start is gone, in order: at a user's message, or after the last of those at
// an assistant's. No tool's result is left without its call.
std::vector<std::size_t> turn_starts(std::span<const chat::Message> messages) {
  std::vector<std::size_t> starts;
  bool user_follows = false;
  bool result_follows = false;  // before any message that could hold its call
  for (std::size_t i = messages.size(); i-- > 0;) {
    const std::string& role = messages[i].role;
    if (role == "tool" || role == "assistant") result_follows = role == "tool";
    if ((role == "user" && !result_follows) || (role == "assistant" && !user_follows)) starts.push_back(i);
    user_follows = user_follows || role == "user";
  }
  std::ranges::reverse(starts);
  return starts;
}

// The messages from `start` on, and before it the system's and the user's last.
std::vector<chat::Message> kept_from(std::span<const chat::Message> messages, std::size_t start) {
  const std::size_t question = last_user_message(messages);
  std::vector<chat::Message> kept;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (i >= start || i == question || chat::is_system(messages[i])) kept.push_back(messages[i]);
  }
  return kept;
}

int target_of(const Room& room) {
  return room.context - std::min(room.max_tokens.value_or(room.context), room.context / 4);
}

Fitted fit_messages(std::span<const chat::Message> messages, const Render& render, const Tokenizer& tokenizer,
                    const Room& room) {
  if (!messages.empty()) refuse_if_huge(messages.back().content, tokenizer, room.context);
  const std::vector<Segment> whole = render(messages);
  const std::vector<std::size_t> starts = turn_starts(messages);
  if (!room.truncate || starts.empty()) return {encode_text(whole, tokenizer, room.context)};
  if (auto tokens = encoded_if_within(whole, tokenizer, room.context)) return {std::move(*tokens)};

  Fitted fitted{encode_text(render(kept_from(messages, starts.back())), tokenizer, room.context)};
  for (std::size_t low = 0, high = starts.size() - 1; low < high;) {
    const std::size_t middle = (low + high) / 2;
    if (auto tokens = encoded_if_within(render(kept_from(messages, starts[middle])), tokenizer, target_of(room))) {
      fitted.tokens = std::move(*tokens);
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  fitted.dropped = static_cast<int>(count_tokens(whole, tokenizer) - std::ssize(fitted.tokens));
  return fitted;
}

// How many of the first tokens go, so that at most `keep` stay. The cut is after a turn's end, if turns have any.
std::size_t cut_in(std::span<const Token> tokens, int keep, const Tokenizer& tokenizer) {
  const auto first = tokens.end() - std::clamp<std::ptrdiff_t>(keep, 0, std::ssize(tokens));
  const std::span<const Token> ends = tokenizer.end_tokens();
  const auto end = std::find_first_of(first, tokens.end(), ends.begin(), ends.end());
  return static_cast<std::size_t>((end == tokens.end() ? first : end + 1) - tokens.begin());
}

}  // namespace

TooLong::TooLong(std::int64_t tokens, int context, bool at_least)
    : Error(Failure::usage, fmt::format("the prompt has {}{} tokens, and the context holds {}",
                                        at_least ? "at least " : "", tokens, context)),
      tokens_(tokens),
      context_(context) {}

std::vector<Token> encode_in_turn(std::span<const Segment> segments, const Tokenizer& tokenizer, bool as_prompt) {
  static std::mutex turn;
  std::unique_lock lock(turn, std::defer_lock);
  if (size_of(segments) > short_text_bytes) lock.lock();
  return as_prompt ? tokenizer.encode_prompt(segments) : tokenizer.encode(segments);
}

void refuse_if_huge(const std::string& text, const Tokenizer& tokenizer, int context) {
  if (text.size() > piece_bytes) check_fewest(fewest_tokens(std::array{Segment{text}}, tokenizer, context), context);
}

std::vector<Token> encode_text(std::span<const Segment> segments, const Tokenizer& tokenizer, int context) {
  check_fewest(fewest_tokens(segments, tokenizer, context), context);
  std::vector<Token> tokens = encode_in_turn(segments, tokenizer, true);
  check_length(std::ssize(tokens), context);
  return tokens;
}

void check_tokens(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  for (const Token token : tokens) {
    if (token >= 0 && std::cmp_less(token, tokenizer.size())) continue;
    fail(Failure::usage, "there is no token {}: the vocabulary has {}", token, tokenizer.size());
  }
}

std::vector<Token> encode_raw(const Raw& raw, const Tokenizer& tokenizer, int context) {
  Joiner joiner(tokenizer, context);
  if (raw.empty()) joiner.add("", true);
  for (const auto& part : raw) {
    if (const auto* token = std::get_if<Token>(&part)) {
      check_tokens({token, 1}, tokenizer);
      joiner.add(*token);
    } else {
      joiner.add(std::get<std::string>(part), true);
    }
  }
  return joiner.take();
}

std::vector<Token> end_tokens(const Tokenizer& tokenizer, std::span<const std::string> stop_strings) {
  std::vector<Token> ends(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end());
  for (const std::string& stop : stop_strings) {
    const std::optional<Token> token = token_spelled(stop, tokenizer);
    if (token && tokenizer.piece(*token).empty()) ends.push_back(*token);
  }
  return ends;
}

InfillTokens find_infill_tokens(const gguf::Metadata& metadata, const Tokenizer& tokenizer) {
  using Names = std::initializer_list<const char*>;
  const auto find = [&](Names keys, Names spellings) -> std::optional<Token> {
    for (const char* key : keys) {
      const std::int64_t id = metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", key)).value_or(-1);
      if (id >= 0 && std::cmp_less(id, tokenizer.size())) return static_cast<Token>(id);
    }
    for (const char* spelling : spellings) {
      if (const std::optional<Token> token = token_spelled(spelling, tokenizer)) return token;
    }
    return std::nullopt;
  };
  return {
      find({"fim_pre", "prefix"}, {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>"}),
      find({"fim_suf", "suffix"}, {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>"}),
      find({"fim_mid", "middle"}, {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>"}),
      find({"fim_rep"}, {"<|repo_name|>", "<|fim_repo|>", "<repo_name>", "<reponame>"}),
      find({"fim_sep"}, {"<|file_sep|>", "<file_sep>"}),
  };
}

// Other files go first, as in the repositories that Qwen's and StarCoder's models were trained on.
std::vector<Token> encode_infill(const Infill& infill, const InfillTokens& marks, const Tokenizer& tokenizer,
                                 int context) {
  if (!marks.usable()) throw Unsupported("the model has no tokens for filling in");
  Joiner joiner(tokenizer, context);
  joiner.add("", false);
  if (!infill.files.empty() && marks.repository) {
    joiner.add(*marks.repository);
    joiner.add("project\n", false);
  }
  for (const auto& [name, text] : infill.files) {
    if (marks.file) joiner.add(*marks.file);
    joiner.add(fmt::format("{}\n{}\n", name, text), false);
  }
  if (!infill.files.empty() && marks.file) {
    joiner.add(*marks.file);
    joiner.add("file\n", false);
  }
  joiner.add(*marks.prefix);
  joiner.add(infill.prefix + infill.middle, false);
  joiner.add(*marks.suffix);
  joiner.add(infill.suffix, false);
  joiner.add(*marks.middle);
  return joiner.take();
}

chat::Overrides overrides_of(const store::Definition& definition) {
  return {definition.go_template.value_or(""), definition.renderer, definition.parser};
}

std::vector<chat::Message> with_opening(const store::Definition& definition, std::vector<chat::Message> messages) {
  const auto rest = std::ranges::find_if_not(messages, chat::is_system);
  std::vector<chat::Message> opening;
  if (rest == messages.begin() && definition.system && !definition.system->empty()) {
    opening.push_back({"system", *definition.system});
  }
  for (const auto& [role, content] : definition.messages) opening.push_back({role, content});
  messages.insert(rest, opening.begin(), opening.end());
  return messages;
}

Fitted fit_chat(std::span<const Token> earlier, std::span<const chat::Message> messages, const Render& render,
                const Tokenizer& tokenizer, const Room& room) {
  check_tokens(earlier, tokenizer);
  Fitted fitted = fit_messages(messages, render, tokenizer, room);
  std::vector<Token>& tokens = fitted.tokens;
  const int bos = !tokens.empty() && tokens.front() == tokenizer.bos() && !tokenizer.encode_prompt({}).empty() ? 1 : 0;
  if (bos > 0 && !earlier.empty() && earlier.front() == tokens.front()) earlier = earlier.subspan(1);
  const std::int64_t total = std::ssize(earlier) + std::ssize(tokens);
  if (!room.truncate) check_length(total, room.context);
  if (total > room.context || fitted.dropped > 0) {
    const int keep = fitted.dropped > 0 ? 0 : target_of(room) - static_cast<int>(tokens.size());
    const std::size_t cut = cut_in(earlier, keep, tokenizer);
    earlier = earlier.subspan(cut);
    fitted.dropped += static_cast<int>(cut);
  }
  tokens.insert(tokens.begin() + bos, earlier.begin(), earlier.end());
  return fitted;
}

}  // namespace snug::service
