#include "engine/text_lookup.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

namespace snug::engine {
namespace {

// A letter is a token. Gives what it expects at each position of the answer, and ? where it has no guess.
std::string guesses(const std::string& prompt, const std::string& answer) {
  TextLookup lookup;
  std::vector<Token> text(prompt.begin(), prompt.end());
  std::string guessed;
  for (const char letter : answer) {
    const auto match = lookup.find(text);
    guessed += match ? static_cast<char>(text[match->next]) : '?';
    text.push_back(letter);
  }
  return guessed;
}

TEST(TextLookup, TakesTheLongestMatchAndOfThoseTheLatest) {
  EXPECT_EQ(guesses("a", "b"), "?");
  EXPECT_EQ(guesses("abc1 xbc2 c3 abc", "."), "1");
  EXPECT_EQ(guesses("abc1 xbc2 c3 bc", "."), "2");
  EXPECT_EQ(guesses("aa", "aaa"), "aaa");
}

TEST(TextLookup, KeepsToThePlaceThatItIsCopying) {
  const std::string common = "0123456789012345678901234567890123456789";
  EXPECT_EQ(guesses("abcdefg" + common + "X " + common + "Y abcdefg", common + "X"), common + "X");
}

TEST(TextLookup, FindsThePlaceAgainAfterAnEdit) {
  // Each letter comes again later, with another after it.
  const std::string prompt = "abcdefghijklmnop" + std::string(40, '-') + "p.o.n.m.l.k.j.i. abcdef";
  EXPECT_EQ(guesses(prompt, "gXijk"), "ghijk");      // replaced
  EXPECT_EQ(guesses(prompt, "glmno"), "ghmno");      // deleted
  EXPECT_EQ(guesses(prompt, "gXYZijk"), "ghi??jk");  // inserted
}

TEST(TextLookup, AFreshSearchAgreesWithAPlainOne) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<Token> text(1 + random() % 200);
    for (Token& token : text) token = static_cast<Token>(random() % (2 + round % 9));
    TextLookup::Match best;
    for (int next = 1; next < std::ssize(text); ++next) {
      const auto before = text.rend() - next;
      const int length = static_cast<int>(std::mismatch(before, text.rend(), text.rbegin()).first - before);
      if (length > 0 && length >= best.length) best = {next, length};
    }
    const TextLookup::Match found = TextLookup().find(text).value_or(TextLookup::Match{});
    EXPECT_EQ(std::pair(found.next, found.length), std::pair(best.next, best.length)) << round;
  }
}

}  // namespace
}  // namespace snug::engine
