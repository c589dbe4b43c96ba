#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "service/answer.h"
#include "service/prompt.h"

namespace snug::service {
namespace {

constexpr Token first_byte = 3;
constexpr Token word = first_byte + 256;

// A token a byte, and one for "ab<".
text::Tokenizer byte_tokenizer() {
  std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
  std::vector<std::int32_t> types = {2, 3, 3};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  types.resize(tokens.size(), 6);
  tokens.emplace_back("ab<");
  types.push_back(1);
  gguf::Metadata metadata;
  metadata.set("tokenizer.ggml.model", "llama");
  metadata.set("tokenizer.ggml.tokens", tokens);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.bos_token_id", 1);
  metadata.set("tokenizer.ggml.eos_token_id", 2);
  metadata.set("tokenizer.ggml.add_space_prefix", false);
  return text::Tokenizer(metadata);
}

// A message's content is its index and some padding, and it ends with one token more.
std::vector<chat::Message> random_conversation(std::mt19937& random) {
  std::vector<chat::Message> messages;
  const auto add = [&](const char* role) {
    messages.push_back({role, std::to_string(messages.size()) + std::string(random() % 20, '.')});
  };
  add("system");
  for (auto turns = 1 + random() % 8; turns > 0; --turns) {
    add("user");
    for (auto rounds = random() % 3; rounds > 0; --rounds) {
      add("assistant");
      if (random() % 8 == 0) add("user");
      for (auto results = 1 + random() % 2; results > 0; --results) add("tool");
    }
    if (turns > 1) add("assistant");
  }
  return messages;
}

std::vector<text::Segment> plainly(std::span<const chat::Message> messages) {
  std::vector<text::Segment> segments;
  for (const chat::Message& message : messages) segments.insert(segments.end(), {{message.content}, {"</s>", true}});
  return segments;
}

std::vector<std::size_t> indices_in(std::span<const Token> tokens, const text::Tokenizer& tokenizer) {
  std::vector<std::size_t> indices;
  std::string content;
  for (const Token token : tokens) {
    content += tokenizer.piece(token);
    if (token == tokenizer.eos()) indices.push_back(std::stoul(std::exchange(content, {})));
  }
  return indices;
}

TEST(Truncation, KeepsTheEndsAndEveryResultsCall) {
  const text::Tokenizer tokenizer = byte_tokenizer();
  std::mt19937 random(1);
  int cut = 0;
  for (int round = 0; round < 300; ++round) {
    const std::vector<chat::Message> messages = random_conversation(random);
    const auto whole = std::ssize(tokenizer.encode_prompt(plainly(messages)));
    const int context = 160 + static_cast<int>(random() % 200);
    const Fitted fitted = fit_chat({}, messages, plainly, tokenizer, {context, true});
    EXPECT_LE(std::ssize(fitted.tokens), context);
    EXPECT_EQ(std::ssize(fitted.tokens) + fitted.dropped, whole);
    EXPECT_EQ(fitted.dropped > 0, whole > context);
    cut += fitted.dropped > 0 ? 1 : 0;

    const std::vector<std::size_t> kept = indices_in(fitted.tokens, tokenizer);
    EXPECT_EQ(kept.front(), 0);
    EXPECT_EQ(messages[kept.at(1)].role, "user");
    EXPECT_EQ(kept.back(), messages.size() - 1);
    for (std::size_t index : kept) {
      if (messages[index].role != "tool") continue;
      while (messages[index].role != "assistant") --index;
      EXPECT_EQ(std::ranges::count(kept, index), 1);
    }
  }
  EXPECT_GT(cut, 100);
}

TEST(Truncation, RendersALongConversationOnlyAFewTimes) {
  std::vector<chat::Message> messages;
  for (int i = 0; i <= 4096; ++i) messages.push_back({i % 2 == 0 ? "user" : "assistant", "x"});
  int renders = 0;
  const auto counting = [&](std::span<const chat::Message> kept) {
    ++renders;
    return plainly(kept);
  };
  const Fitted fitted = fit_chat({}, messages, counting, byte_tokenizer(), {100, true, 10});
  EXPECT_EQ(fitted.tokens.size(), 87);  // a turn more would take the answer's 10
  EXPECT_LE(renders, 14);
}

TEST(TooLong, IsFoundFromTheStartOfAHugeText) {
  try {
    encode_raw({std::string(8 * MiB, 'x')}, byte_tokenizer(), 4096);
    FAIL();
  } catch (const TooLong& error) {
    EXPECT_GT(error.tokens(), 4096);
    EXPECT_LT(error.tokens(), MiB);
  }
}

// '*' stands for the token of three bytes.
std::vector<Delta> pieces_of(std::string_view output, const Reading& reading) {
  const text::Tokenizer tokenizer = byte_tokenizer();
  AnswerReader reader(tokenizer, reading);
  std::vector<Delta> pieces;
  for (const char& byte : output) {
    scheduler::Event event{.token = byte == '*' ? word : first_byte + static_cast<unsigned char>(byte)};
    if (&byte == &output.back()) event.finish = engine::Finish::length;
    pieces.push_back(reader.take(event));
    if (pieces.back().ending) break;
  }
  return pieces;
}

TEST(AnswerReader, GivesEachPieceTheLogprobsOfItsOwnText) {
  Delta whole;
  for (const Delta& piece : pieces_of("é*x€*x<end>more", {.stop = {"<end>"}, .logprobs = true})) {
    std::string bytes;
    for (const Logprobs& entry : piece.logprobs) bytes += entry.chosen.bytes;
    EXPECT_EQ(bytes, piece.text);
    append(piece, whole);
  }
  EXPECT_EQ(whole.text, "éab<x€ab<x");
  EXPECT_EQ(whole.ending, Ending::stop_string);
  EXPECT_EQ(whole.stop_string, "<end>");
}

TEST(AnswerReader, TellsTheLimitFromTheContextsEnd) {
  EXPECT_EQ(pieces_of("abc", {.max_tokens = 3}).back().ending, Ending::token_limit);
  EXPECT_EQ(pieces_of("abc", {.max_tokens = 4}).back().ending, Ending::context_full);
  EXPECT_EQ(pieces_of("a<e", {.stop = {"<end>"}}).back().text, "<e");
}

}  // namespace
}  // namespace snug::service
