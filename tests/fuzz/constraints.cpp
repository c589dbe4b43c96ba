// Grammars and schemas, and random answers under them.
#include <array>
#include <random>

#include "base/error.h"
#include "grammar/builder.h"
#include "grammar/matcher.h"
#include "targets.h"
#include "text/unicode.h"

namespace snug::fuzz {
namespace {

const grammar::Lexicon& byte_lexicon() {
  static const grammar::Lexicon lexicon = [] {
    std::vector<std::string> tokens = {"<unk>", "<s>", "</s>", "<think>", "\xE2\x82", "é", "ab", "\":", "\"}", "true"};
    for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
    gguf::Metadata metadata;
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", tokens);
    return grammar::Lexicon(text::Vocabulary(metadata));
  }();
  return lexicon;
}

// Nothing if it does not come to an end soon.
std::optional<std::string> random_answer(std::string_view gbnf) {
  static grammar::Workspace workspace;
  const grammar::Lexicon& lexicon = byte_lexicon();
  const grammar::Grammar rules = grammar::parse(gbnf, lexicon.names());
  grammar::Matcher matcher(lexicon, workspace);
  matcher.start(rules);
  std::mt19937 random(seed_of(gbnf));
  std::string answer;
  for (int step = 0; step < 48; ++step) {
    std::array<std::uint64_t, 5> mask{};
    matcher.list(mask, false);
    const auto is_listed = [&](Token token) { return (mask.at(token / 64) >> (token % 64) & 1) != 0; };
    const auto probe = static_cast<Token>(random() % lexicon.count());
    require(is_listed(probe) == matcher.allows(probe), "the list holds the tokens that are allowed", answer);

    std::vector<Token> allowed;
    for (Token token = 0; token < lexicon.count(); ++token) {
      if (is_listed(token)) allowed.insert(allowed.end(), lexicon.text(token) == "\"" ? 50 : 1, token);
    }
    if (matcher.may_end() && (allowed.empty() || random() % 4 == 0)) {
      require(text::valid_prefix_size(answer) == answer.size(), "an answer is UTF-8", answer);
      return answer;
    }
    if (allowed.empty()) break;
    const Token token = allowed[random() % allowed.size()];
    require(matcher.allows(token), "a listed token is allowed", answer);
    matcher.accept(token);
    answer += lexicon.text(token);
  }
  return std::nullopt;
}

}  // namespace

void read_grammar(std::string_view input) {
  random_answer(input);
  grammar::Builder builder;
  grammar::parse(builder.finish(builder.embed(input)));
}

void read_schema(std::string_view input) {
  const std::optional<std::string> answer = random_answer(grammar::from_schema(json::parse(input)).gbnf);
  try {
    if (answer) json::parse(*answer);
  } catch (const Error& error) {
    const bool is_only_huge = std::string_view(error.what()).find("overflow") != std::string_view::npos;
    require(is_only_huge, "an answer under a schema is JSON", *answer + "\n" + error.what());
  }
}

}  // namespace snug::fuzz
