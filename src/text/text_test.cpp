// Agreement with Hugging Face's tokenizers is the job of tests/test_tokenizer.py.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <random>

#include "base/error.h"
#include "text/answer_stream.h"
#include "text/tokenizer.h"

namespace snug::text {
namespace {

using gguf::Metadata;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Strings = std::vector<std::string>;
using Tokens = std::vector<Token>;

enum Type : std::int32_t { normal = 1, unknown, control, user_defined, unused, byte };

struct Entry {
  std::string spelling;
  Type type = normal;
  float score = 0;
};

Metadata with_tokens(const char* model, const std::vector<Entry>& entries) {
  Strings spellings;
  std::vector<std::int32_t> types;
  std::vector<float> scores;
  for (const Entry& entry : entries) {
    spellings.push_back(entry.spelling);
    types.push_back(entry.type);
    scores.push_back(entry.score);
  }
  Metadata metadata;
  metadata.set("tokenizer.ggml.model", model);
  metadata.set("tokenizer.ggml.tokens", spellings);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.scores", scores);
  return metadata;
}

// The given entries start at token 3, and the bytes follow them.
Metadata sentence_piece(std::vector<Entry> entries = {}) {
  entries.insert(entries.begin(), {{"<unk>", unknown}, {"<s>", control}, {"</s>", control}});
  for (int value = 0; value < 256; ++value) entries.push_back({fmt::format("<0x{:02X}>", value), byte});
  return with_tokens("llama", entries);
}

// The given entries start at token 0, and the bytes follow them.
Metadata byte_pairs(std::vector<Entry> entries = {}, const Strings& merges = {}, const char* pre = "gpt-2") {
  for (int code = '!'; code < 256 + 68; ++code) {
    if ((code >= 0x7F && code <= 0xA0) || code == 0xAD) continue;
    entries.push_back(
        {code < 0x80 ? std::string{char(code)} : std::string{char(0xC0 | code >> 6), char(0x80 | (code & 0x3F))}});
  }
  Metadata metadata = with_tokens("gpt2", entries);
  metadata.set("tokenizer.ggml.merges", merges);
  metadata.set("tokenizer.ggml.pre", pre);
  return metadata;
}

template <typename T>
Metadata with(Metadata metadata, std::string_view key, const T& value) {
  metadata.set(key, value);
  return metadata;
}

Tokens encode(const Tokenizer& tokenizer, const std::string& text) {
  return tokenizer.encode(std::vector<Segment>{{text, true}});
}

std::string decode(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.piece(token);
  return text;
}

// The tokens' spellings, with a "/" after each.
std::string cuts(const Metadata& metadata, const std::string& text) {
  const Tokenizer tokenizer(metadata);
  std::string result;
  for (const Token token : encode(tokenizer, text)) result.append(tokenizer.spelling(token)) += '/';
  return result;
}

std::string repeated(std::string_view text, std::size_t count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

std::string random_text(std::mt19937& random, const Strings& parts, std::size_t max_parts) {
  std::string text;
  for (std::size_t count = random() % (max_parts + 1); count > 0; --count) text += parts[random() % parts.size()];
  return text;
}

TEST(Tokenizer, ControlTokensCountOnlyWhollyInTrustedText) {
  const Tokenizer tokenizer(byte_pairs({{"<go>", control}, {"<think>", user_defined}}));
  const std::vector<std::pair<std::vector<Segment>, bool>> cases = {
      {{{"<go>", true}}, true},
      {{{"<g", true}, {"", false}, {"o>", true}}, true},
      {{{"<go>", false}}, false},
      {{{"<go", true}, {">", false}}, false},
      {{{"<", false}, {"go>", true}}, false},
      {{{"<", true}, {"g", false}, {"o>", true}}, false},
  };
  for (const auto& [segments, counts] : cases) {
    EXPECT_EQ(decode(tokenizer, tokenizer.encode(segments)), counts ? "" : "<go>");
  }
  EXPECT_EQ(tokenizer.encode(std::vector<Segment>{{"<thi", false}, {"nk><go>", true}}), (Tokens{1, 0}));
  EXPECT_EQ(tokenizer.piece(1), "<think>");
}

TEST(Tokenizer, WordsMergeAcrossSegments) {
  const Tokenizer tokenizer(byte_pairs({{"ab"}}, {"a b"}));
  EXPECT_EQ(tokenizer.encode(std::vector<Segment>{{"a", true}, {"b", false}}), Tokens{0});
}

TEST(Tokenizer, TheLongestWholeTokenThatCountsWins) {
  const Tokenizer tokenizer(byte_pairs({{"<a", user_defined}, {"<a>", control}, {"<a>bc", user_defined}}));
  EXPECT_EQ(encode(tokenizer, "<a>bc<a><a"), (Tokens{2, 1, 0}));
  EXPECT_EQ(tokenizer.encode(std::vector<Segment>{{"<a>b", false}}).front(), 0);
}

TEST(Tokenizer, MislabelledTurnMarkersCannotBeTyped) {
  const std::vector<Entry> entries = {{"<|im_end|>", normal},       {"<|end|>", user_defined},
                                      {"<｜User｜>", user_defined}, {"[INST]", user_defined},
                                      {"</s>", user_defined},       {"<|anything|>", user_defined}};
  for (const Entry& entry : entries) {
    const Tokenizer tokenizer(byte_pairs({entry}));
    EXPECT_EQ(encode(tokenizer, entry.spelling), Tokens{0});
    EXPECT_EQ(tokenizer.piece(0), "");
    EXPECT_EQ(decode(tokenizer, tokenizer.encode(std::vector<Segment>{{entry.spelling, false}})), entry.spelling);
  }
}

TEST(Tokenizer, MergingNeverMakesAControlToken) {
  const std::vector<Segment> typed = {{"<>", false}};
  EXPECT_EQ(Tokenizer(byte_pairs({{"<>", control}}, {"< >"}, "llama-bpe")).encode(typed).size(), 2);
  EXPECT_EQ(Tokenizer(sentence_piece({{"<>", control}})).encode(typed).size(), 3);
}

TEST(Tokenizer, EndTokensAreTheDeclaredAndTheWellKnown) {
  Metadata metadata = byte_pairs(
      {{"<done>"}, {"<|eot_id|>", control}, {"<|im_start|>", control}, {"</s>"}, {"ĊĊ"}, {"over", user_defined}},
      {"Ċ Ċ"});
  metadata.set("tokenizer.ggml.eos_token_id", 0);
  metadata.set("tokenizer.ggml.eot_token_id", 4);
  metadata.set("tokenizer.ggml.eom_token_id", 5);
  const Tokenizer tokenizer(metadata);
  EXPECT_THAT(tokenizer.end_tokens(), testing::ElementsAre(0, 1, 4, 5));
  EXPECT_EQ(decode(tokenizer, {0, 1, 2, 3, 4, 5}), "</s>\n\n");
  EXPECT_EQ(tokenizer.eos(), 0);
  EXPECT_EQ(tokenizer.bos(), std::nullopt);
}

TEST(Tokenizer, OllamasListOfEndTokensCounts) {
  Metadata metadata = byte_pairs({{"<|user|>", control}, {"<|assistant|>", control}, {"[EOS]", control}}, {});
  metadata.set("tokenizer.ggml.eos_token_ids", std::vector{2, -1, 0, 1'000'000});
  EXPECT_THAT(Tokenizer(metadata).end_tokens(), testing::ElementsAre(0, 2));
}

TEST(Tokenizer, APromptStartsWithOneBosIfTheModelWantsIt) {
  const auto prompt = [](const Metadata& metadata, const char* text) {
    return Tokenizer(metadata).encode_prompt(std::vector<Segment>{{text, true}});
  };
  const Metadata llama2 = sentence_piece({{"▁a"}});
  EXPECT_EQ(prompt(llama2, ""), Tokens{1});
  EXPECT_EQ(prompt(llama2, "a"), (Tokens{1, 3}));
  EXPECT_EQ(prompt(llama2, "<s>a"), (Tokens{1, 3}));
  EXPECT_EQ(prompt(with(llama2, "tokenizer.ggml.add_bos_token", false), "a"), Tokens{3});
  const Metadata gpt2 = with(byte_pairs({{"<b>", control}}), "tokenizer.ggml.bos_token_id", 0);
  EXPECT_EQ(prompt(gpt2, ""), Tokens{});
  EXPECT_EQ(prompt(with(gpt2, "tokenizer.ggml.pre", "llama-bpe"), ""), Tokens{0});
  EXPECT_EQ(prompt(with(byte_pairs(), "tokenizer.ggml.add_bos_token", true), ""), Tokens{});
}

TEST(Tokenizer, SentencePieceMergesByScoreThenFromTheLeft) {
  const Metadata metadata =
      sentence_piece({{"ab", normal, -2}, {"bc", normal, 1}, {"aa", normal, -0.0F}, {"c▁d"}, {"c▁"}});
  EXPECT_EQ(cuts(metadata, "abc"), " /a/bc/");
  EXPECT_EQ(cuts(metadata, "aaab"), " /aa/ab/");
  EXPECT_EQ(cuts(metadata, "c d</s>é"), " /c d/</s>/ /\xC3/\xA9/");
  EXPECT_TRUE(Tokenizer(metadata).adds_leading_space());
  EXPECT_EQ(cuts(with(metadata, "tokenizer.ggml.add_space_prefix", false), "ab</s>ab"), "ab/</s>/ab/");
}

TEST(Tokenizer, Phi3StripsAfterItsTokensUnderAnyOfItsNames) {
  const Metadata metadata = sentence_piece({{"<|user|>", control}});
  EXPECT_EQ(cuts(metadata, "<|user|>\na"), "<|user|>/ /\n/a/");
  for (const char* name : {"Phi3", "Phi-3-mini", "Phi 3.5 Mini Instruct"}) {
    EXPECT_EQ(cuts(with(metadata, "general.name", name), "<s>\n<|user|>\na"), "<s>/ /\n/<|user|>/ /a/");
  }
}

TEST(Tokenizer, AnAbsentPreTokenizerIsTheDefault) {
  const Metadata metadata = with(with_tokens("gpt2", {{"1"}, {"11"}, {"111"}, {"1111"}}), "tokenizer.ggml.merges",
                                 Strings{"1 1", "11 11", "11 1"});
  EXPECT_EQ(cuts(metadata, "1111"), "111/1/");
}

TEST(Tokenizer, AnyBytesComeBack) {
  Strings parts = {"é", "😀", "\xF0\x9F", "\xED\xA0\x80", " ", "ab"};
  for (int value = 0; value < 256; ++value) parts.emplace_back(1, static_cast<char>(value));
  const Tokenizer llama(with(sentence_piece({{"ab"}, {"é"}}), "tokenizer.ggml.add_space_prefix", false));
  const Tokenizer gpt(byte_pairs({{"ab"}}, {"a b"}, "gpt-4o"));
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const std::string text = random_text(random, parts, 20);
    EXPECT_EQ(decode(llama, encode(llama, text)), text);
    EXPECT_EQ(decode(gpt, encode(gpt, text)), text);
  }
}

TEST(Tokenizer, NfcLeavesInvalidBytesAndOldHangulAlone) {
  const Tokenizer tokenizer(byte_pairs({}, {}, "qwen2"));
  EXPECT_EQ(decode(tokenizer, encode(tokenizer, "e\u0301\xFF\u1100\u1161\u11A7\xC3")), "\u00E9\xFF\uAC00\u11A7\xC3");
}

// Quadratic time would take many minutes here.
TEST(Tokenizer, LongRunsAreEncoded) {
  std::vector<Metadata> models = {sentence_piece({{"aa"}, {"aaaa"}, {"▁▁"}})};
  for (const char* pre : {"default", "smollm", "llama-bpe", "qwen2", "tekken", "gpt-4o"}) {
    models.push_back(byte_pairs({{"aa"}, {"aaaa"}, {"ĠĠ"}, {"<<>", control}}, {"a a", "aa aa", "Ġ Ġ"}, pre));
  }
  for (const Metadata& metadata : models) {
    const Tokenizer tokenizer(metadata);
    for (const std::string_view unit : {"a", "A", " ", "1", "<", "\xFF", "\u0301\u0323"}) {
      const std::string text = repeated(unit, (1 << 18) / unit.size());
      EXPECT_EQ(decode(tokenizer, encode(tokenizer, text)).size(), text.size() + tokenizer.adds_leading_space());
    }
  }
}

TEST(Tokenizer, DamageIsNamed) {
  const std::vector<std::pair<Metadata, std::string>> cases = {
      {Metadata(), "tokenizer.ggml.model is missing"},
      {with_tokens("rwkv", {{"a"}}), "unknown tokenizer \"rwkv\""},
      {with_tokens("bert", {{"a"}}), "needs tokenizer.ggml.unknown_token_id"},
      {with(with_tokens("t5", {{"a"}}), "tokenizer.ggml.precompiled_charsmap", "abcde"), "charsmap is damaged"},
      {with_tokens("llama", {}), "no vocabulary"},
      {with_tokens("gpt2", {{"a"}}), "tokenizer.ggml.merges is missing"},
      {byte_pairs({}, {}, "new\n"), "\"new\\n\" in tokenizer.ggml.pre; the known ones are default, gpt-2"},
      {byte_pairs({}, {"ab"}), "\"ab\", which is not two tokens"},
      {byte_pairs({}, {""}), "not two tokens"},
      {byte_pairs({}, {"a "}), "not two tokens"},
      {byte_pairs({{std::string(5000, 'a')}}), "5000 bytes; the limit is 4096"},
      {byte_pairs({{"a", static_cast<Type>(9)}}), "token_type holds 9"},
      {with(byte_pairs(), "tokenizer.ggml.eos_token_id", 256), "eos_token_id is 256, but the vocabulary has 256"},
      {with(byte_pairs(), "tokenizer.ggml.bos_token_id", -2), "bos_token_id is -2"},
      {with(byte_pairs(), "tokenizer.ggml.token_type", Tokens{1}), "token_type has 1 entries for 256 tokens"},
      {with(byte_pairs(), "tokenizer.ggml.tokens", 7), "tokenizer.ggml.tokens"},
      {with(sentence_piece(), "tokenizer.ggml.scores", std::vector<float>{1}), "scores has 1 entries for 259 tokens"},
      {sentence_piece({{"a", normal, std::numeric_limits<float>::quiet_NaN()}}), "no number for token 3"},
  };
  for (const auto& damaged : cases) {
    EXPECT_THAT([&] { const Tokenizer tokenizer(damaged.first); }, ThrowsMessage<Error>(HasSubstr(damaged.second)));
  }
}

TEST(Tokenizer, HarmlessDamageIsTolerated) {
  const std::vector<Entry> odd = {{""}, {"", control}, {"", user_defined}, {"\xFF"}, {"<0xZZ>", byte}, {"ab"}, {"ab"}};
  EXPECT_EQ(cuts(sentence_piece(odd), "ab"), " /ab/");
  EXPECT_EQ(cuts(byte_pairs(odd, {"x yz", "b a", "\xFF a", "a b c", "a b", "a b"}), "abba"), "ab/b/a/");
  const Tokenizer tokenizer(with(byte_pairs({{"[PAD]", unused}, {"中 文"}}), "tokenizer.ggml.bos_token_id", -1));
  EXPECT_EQ(tokenizer.bos(), std::nullopt);
  EXPECT_EQ(decode(tokenizer, {-1, 0, 1, 258}), "中 文");
}

TEST(Tokenizer, WordsEndOnlyWhereNoTokenReachesAcross) {
  const Metadata llama = sentence_piece({{"▁"}, {"a"}, {"b"}, {">"}, {"<"}, {">▁"}, {">▁<"}, {"ab"}, {"é"}, {"éa"}});
  EXPECT_EQ(cuts(llama, "ab> <ab <éa> <ba>"), " /ab/> </ab/ /</éa/> </b/a/>/");
}

TEST(Tokenizer, MissingByteTokens) {
  const Metadata llama = with_tokens("llama", {{"<unk>", unknown}, {"▁"}, {"a"}});
  EXPECT_EQ(cuts(llama, "aé中a"), " /a/<unk>/a/");
  EXPECT_EQ(cuts(llama, "aééaéa"), " /a/<unk>/a/<unk>/a/");
  EXPECT_THAT([&] { cuts(with(llama, "tokenizer.ggml.unknown_token_id", -1), "b"); },
              ThrowsMessage<Error>(HasSubstr("no token for \"b\"")));
  const Metadata gpt = with(with_tokens("gpt2", {{"a"}, {"ï"}, {"¿"}, {"½"}}), "tokenizer.ggml.merges", Strings{});
  EXPECT_EQ(cuts(gpt, "aba\xFF"), "a/a/\xEF/\xBF/\xBD/");
}

// What each piece releases and then what `finish` does, with a "/" after each piece.
std::string shown(AnswerStream stream, const Strings& pieces) {
  std::string text;
  for (const std::string& piece : pieces) text += stream.push(piece) + '/';
  return text + stream.finish();
}

TEST(AnswerStream, HoldsBackNoMoreThanItMust) {
  struct Case {
    Strings stops;
    Strings pieces;
    std::string expected;
  };
  const std::vector<Case> cases = {
      {{}, {"a\xF0", "\x9F\x98", "\x80!"}, "a//😀!/"},
      {{}, {"\xE0", "\xA0\x80", "\xF4\x8F", "\xBF\xBF"}, "/\u0800//\U0010FFFF/"},
      {{}, {"\xF0\x9F", "a", "\xE2\x82"}, "/�a//�"},
      {{}, {"\xFF", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90", "\xC3\xC3\xA9"}, "�/��/���/��/�é/"},
      {{"END"}, {"aE", "N", "d E", "ND more", "x"}, "a//ENd ///"},
      {{"END"}, {"EN"}, "/EN"},
      {{"aab"}, {"aa", "a", "b"}, "/a//"},
      {{"abcd", "bc"}, {"abcd"}, "a/"},
      {{"c", "bc"}, {"abc"}, "a/"},
      {{"é"}, {"a\xC3", "\xA8", "\xC3", "\xA9"}, "a/è///"},
      {{"éa"}, {"éè"}, "éè/"},
      {{"a�"}, {"ba\xC3"}, "b/"},
      {{""}, {"a"}, "a/"},
  };
  for (const Case& test : cases) EXPECT_EQ(shown(AnswerStream(test.stops), test.pieces), test.expected);
}

TEST(AnswerStream, DropsOneLeadingSpaceOnRequest) {
  EXPECT_EQ(shown(AnswerStream({}, true), {"", "  a", " b"}), "/ a/ b/");
  EXPECT_EQ(shown(AnswerStream({}, true), {"a", " b"}), "a/ b/");
  EXPECT_EQ(shown(AnswerStream({}), {" a"}), " a/");
}

TEST(AnswerStream, AgreesWithAPlainSearchHoweverThePiecesAreCut) {
  const Strings parts = {"a", "b", "é", "è"};
  std::mt19937 random(2);
  for (int round = 0; round < 3000; ++round) {
    const std::string text = random_text(random, parts, 30);
    const Strings stops = {random_text(random, parts, 6) + "a", random_text(random, parts, 6) + "é"};
    std::pair<std::size_t, std::size_t> first = {std::string::npos, text.size()};  // its end and its start
    for (const std::string& stop : stops) {
      const std::size_t at = text.find(stop);
      if (at != std::string::npos) first = std::min(first, {at + stop.size(), at});
    }
    AnswerStream stream(stops);
    std::string answer;
    for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
      size = random() % 5;
      answer += stream.push(text.substr(at, size));
      ASSERT_FALSE(answer.ends_with('\xC3'));
    }
    ASSERT_EQ(answer + stream.finish(), text.substr(0, first.second));
    ASSERT_EQ(stream.stopped(), first.first != std::string::npos);
  }
}

TEST(AnswerStream, RefusesStopStringsItCannotHonour) {
  const std::vector<std::pair<Strings, std::string>> cases = {{{"\xC3"}, "not valid UTF-8"},
                                                              {{std::string(4097, 'a')}, "limit is 4096"},
                                                              {Strings(1025, "a"), "limit is 1024"}};
  for (const auto& refused : cases) {
    EXPECT_THAT([&] { const AnswerStream stream(refused.first); }, ThrowsMessage<Error>(HasSubstr(refused.second)));
  }
}

}  // namespace
}  // namespace snug::text
