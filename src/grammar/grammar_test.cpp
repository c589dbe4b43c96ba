#include <gmock/gmock.h>

#include <random>
#include <set>

#include "base/error.h"
#include "grammar/builder.h"
#include "grammar/characters.h"
#include "grammar/json_numbers.h"
#include "grammar/matcher.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using Texts = std::vector<std::string>;

constexpr Token control = 1;
constexpr Token first_byte = 3;
constexpr Token think = first_byte + 256;
constexpr Token half_character = think + 1;

// Every byte, and longer tokens that cross the borders of values and of characters.
const Lexicon& lexicon() {
  static const Lexicon made = [] {
    Texts tokens = {"<unk>", "<s>", "</s>"};
    for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
    tokens.insert(tokens.end(), {"<think>", "\xE2\x82", "\xAC\"", "€",    "é",   "ab",  "ab",
                                 "abc",     "aaa",      "{\"",    "\":",  "\",", "\"}", "}]",
                                 "\\n",     "\\u00",    "true",   "null", "10",  "0.",  "],["});
    gguf::Metadata metadata;
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", tokens);
    return Lexicon(text::Vocabulary(metadata));
  }();
  return made;
}

class Language {
 public:
  explicit Language(std::string_view gbnf) : grammar_(parse(gbnf, lexicon().names())) {}

  Matcher& after(std::string_view text) {
    matcher_.start(grammar_);
    for (const std::uint8_t byte : text) matcher_.accept(first_byte + byte);
    return matcher_;
  }

  bool has(std::string_view text) {
    matcher_.start(grammar_);
    for (const std::uint8_t byte : text) {
      if (!matcher_.allows(first_byte + byte)) return false;
      matcher_.accept(first_byte + byte);
    }
    return matcher_.may_end();
  }

  // Also holds the list of tokens to the answers about each.
  std::optional<std::string> walk(std::mt19937& random, int most_tokens) {
    matcher_.start(grammar_);
    std::string text;
    std::vector<std::uint64_t> mask(5);
    for (int step = 0; step < most_tokens; ++step) {
      matcher_.list(mask, false);
      std::vector<Token> allowed;
      for (Token token = 0; token < lexicon().count(); ++token) {
        const bool listed = (mask[token / 64] >> (token % 64) & 1) != 0;
        if (listed != matcher_.allows(token)) ADD_FAILURE() << token << " after " << text;
        const bool closes = listed && lexicon().text(token).find_first_of("\"]}") != std::string_view::npos;
        if (listed) allowed.insert(allowed.end(), closes ? 10 : 1, token);
      }
      if (matcher_.may_end() && (allowed.empty() || random() % 8 == 0)) return text;
      if (allowed.empty()) throw std::runtime_error("a dead end after " + text);
      const Token token = allowed[random() % allowed.size()];
      matcher_.accept(token);
      text += lexicon().text(token);
    }
    return std::nullopt;
  }

 private:
  static inline Workspace workspace;
  Grammar grammar_;
  Matcher matcher_{lexicon(), workspace};
};

void expect_language(std::string_view gbnf, const Texts& inside, const Texts& outside) {
  Language language(gbnf);
  for (const std::string& text : inside) EXPECT_TRUE(language.has(text)) << text << " in\n" << gbnf;
  for (const std::string& text : outside) EXPECT_FALSE(language.has(text)) << text << " in\n" << gbnf;
}

std::string times(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// All texts of "a" and "b" up to this length, the empty one too.
Texts all_texts(std::size_t length) {
  Texts texts = {""};
  for (std::size_t i = 0; texts[i].size() < length; ++i) texts.insert(texts.end(), {texts[i] + 'a', texts[i] + 'b'});
  return texts;
}

TEST(Gbnf, ReadsTheSyntax) {
  expect_language(R"(root ::= "a" ("b" | "cd")+ "e"? [x-z0]*)", {"ab", "acdbe", "abez0x"},
                  {"", "a", "ac", "abee", "abw"});
  expect_language(R"(root ::= "a"{2} "b"{1,} "c"{ 0 , 2 } "d"{0})", {"aab", "aabbbcc"}, {"ab", "aa", "aabccc", "aabd"});
  expect_language(R"(root ::= "\x41\u00e9\U0001F600\n\t\r\\\"" [\[\]\-+-] [^a])", {"Aé😀\n\t\r\\\"-€"}, {"A"});
  expect_language("root ::= | \"#\" # a comment\n", {"", "#"}, {"a"});
  expect_language("\xEF\xBB\xBF# hi\r\n\r\nroot ::= (\r\n a_1 # x\r\n) |\r\n \"c\"\r\n  | \"d\"\r\na_1::=\"a\"\r\n",
                  {"a", "c", "d"}, {""});
  expect_language("root ::= \"a\"\nroot ::= \"b\"", {"b"}, {"a"});
  expect_language(R"(root ::= "a"{3,1000000000})", {times("a", 20000)}, {"aa"});
}

TEST(Gbnf, NamesTheLineAndTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "no rule named root"},
      {"root ::= a\n\na ::= b", "line 3 of the grammar: the rule \"b\" is not defined"},
      {"root = \"a\"", "line 1 of the grammar: a rule, as in"},
      {"\r\nroot ::= \"a\n\n", "line 2 of the grammar: the closing \" is missing"},
      {"root ::= [a", "the closing ] is missing"},
      {"root ::= (\"a\"\nb ::= \"b\"", "`)` is expected"},
      {"root ::= 'a'", "is expected at \"'a'\""},
      {"root ::= [\\d]", "there is no escape \\d"},
      {"root ::= \"\\", "there is no escape"},
      {"root ::= \"\\x4\"", "2 hex digits"},
      {"root ::= \"\\U00110000\"", "is no character"},
      {"root ::= \"\\ud83d\"", "surrogate"},
      {"root ::= \"\xFF\"", "not UTF-8"},
      {"root ::= [z-a]", "wrong order"},
      {"root ::= \"a\"{3,2}", "wrong order"},
      {"root ::= \"a\"{99999999999}", "over the limit"},
      {"root ::= <nothing>", "no token \"<nothing>\""},
      {"root ::= <[999]>", "there is no token 999"},
      {"root ::= " + times("(", 100000), "nested more than 200 deep"},
      {"root ::= \"" + times("a", max_nodes) + "\"", "too large"},
      {times(" ", max_gbnf_bytes + 1), "the limit is 1048576"},
  };
  for (const auto& each : cases)
    EXPECT_THAT([&] { Language{each.first}; }, ThrowsMessage<Error>(HasSubstr(each.second)));
}

TEST(Matcher, AllowsExactlyTheCharactersOfAClass) {
  std::mt19937 random(1);
  const std::vector<char32_t> edges = {0, 0x80, 0x800, 0x1000, 0xD800, 0xE000, 0x10000, 0x40000, last_character};
  const auto near_edge = [&] {
    const int reach = 1 << (random() % 14);
    const int code = static_cast<int>(edges[random() % edges.size()] + random() % (2 * reach)) - reach;
    return static_cast<char32_t>(std::clamp<int>(code, 0, last_character));
  };
  for (int round = 0; round < 100; ++round) {
    const auto [first, last] = std::minmax({near_edge(), near_edge()});
    Language language("root ::= \"x\" " + class_of({{first, last}}) + "?");
    for (int i = 0; i < 100; ++i) {
      const char32_t code =
          i < 4 ? std::min<char32_t>((i < 2 ? first - 1 : last) + i % 2, last_character) : near_edge();
      const bool expected = first <= code && code <= last && (code < 0xD800 || code > 0xDFFF);
      ASSERT_EQ(language.has('x' + text::to_utf8(code)), expected) << class_of({{first, last}}) << text::to_utf8(code);
    }
  }
  expect_language("root ::= .*", {"a€😀"}, {"\xC0\x80", "\xE0\x80\x80", "\xF4\x90\x80\x80", "\x80", "\xE2\x82"});
}

// A random expression, with a plain way to list its short texts given those of the rules.
using Set = std::set<std::string>;
struct Expression {
  std::string gbnf;
  std::function<Set(const std::vector<Set>&)> texts;
};

constexpr std::size_t short_text = 4;

Set joined(const Set& starts, const Set& ends) {
  Set all;
  for (const std::string& start : starts) {
    for (const std::string& end : ends) {
      if (start.size() + end.size() <= short_text) all.insert(start + end);
    }
  }
  return all;
}

Expression random_expression(std::mt19937& random, int depth) {
  const unsigned kind = random() % (depth == 0 ? 2 : 6);
  const unsigned pick = random() % 3;
  if (kind == 0) {
    const std::string text = std::array{"", "a", "b"}[pick];
    return {literal(text), [=](auto&) { return Set{text}; }};
  }
  if (kind == 1) return {fmt::format("r{}", pick), [=](auto& rules) { return rules[pick]; }};
  const Expression one = random_expression(random, depth - 1);
  if (kind == 2) {
    const unsigned most = pick + random() % 4;
    const bool open = most == pick + 3;
    return {fmt::format("({}){{{},{}}}", one.gbnf, pick, open ? "" : std::to_string(most)), [=](auto& rules) {
              const Set body = one.texts(rules);
              Set all;
              Set power = {""};
              for (unsigned count = 0; count <= (open ? short_text : most); ++count, power = joined(power, body)) {
                if (count >= pick) all.insert(power.begin(), power.end());
              }
              return all;
            }};
  }
  const Expression two = random_expression(random, depth - 1);
  return {fmt::format("({} {} {})", one.gbnf, kind == 3 ? "" : "|", two.gbnf), [=](auto& rules) {
            Set all = one.texts(rules);
            if (kind == 3) return joined(all, two.texts(rules));
            all.merge(two.texts(rules));
            return all;
          }};
}

TEST(Matcher, AgreesWithAPlainListingOnRandomGrammars) {
  std::mt19937 random(2);
  int mixed = 0;
  for (int round = 0; round < 400; ++round) {
    std::string gbnf = "root ::= \"x\" r0 \"y\"\n";
    std::vector<Expression> rules;
    for (int i = 0; i < 3; ++i)
      gbnf += fmt::format("r{} ::= {}\n", i, rules.emplace_back(random_expression(random, 3)).gbnf);
    std::vector<Set> texts(3);
    for (std::vector<Set> before; before != texts;) {
      before = texts;
      for (int i = 0; i < 3; ++i) texts[i] = rules[i].texts(texts);
    }
    mixed += texts[0].size() > 2 && texts[0].size() < 30 ? 1 : 0;
    Language language(gbnf);
    for (const std::string& text : all_texts(short_text)) {
      ASSERT_EQ(language.has('x' + text + 'y'), texts[0].contains(text)) << text << " in\n" << gbnf;
    }
  }
  EXPECT_GT(mixed, 50);
}

TEST(Matcher, FollowsLongTextsInFixedRoom) {
  const std::string letters = times("a", 50000);
  expect_language(R"(root ::= root "a" | "a")", {letters}, {""});
  expect_language(R"(root ::= "a" root | "")", {letters}, {"b"});
  expect_language("root ::= (word \" \"?)*\nword ::= [a-z]+", {letters}, {" "});
  expect_language(R"(root ::= ("a"?){1000000} "c"? | (("a"*)*){20})", {letters}, {"b"});
  const std::string deep = times("(", 3000) + letters + times(")", 3000);
  expect_language(R"x(root ::= "(" root ")" | [a-z]{50000})x", {deep}, {deep + ")", deep.substr(1)});

  std::string chain = "root ::= r0\nr5000 ::= \"a\"\n";
  for (int i = 0; i < 5000; ++i) chain += fmt::format("r{} ::= r{} \"b\"\n", i, i + 1);
  expect_language(chain, {"a" + times("b", 5000)}, {"a" + times("b", 4999)});
}

TEST(Matcher, GivesUpOnWhatWouldBlowUp) {
  EXPECT_THAT([] { Language(R"(root ::= root root "b"? | "a")").has(times("a", 100000)); },
              ThrowsMessage<Error>(HasSubstr("too ambiguous")));
  EXPECT_THAT([] { Language(R"x(root ::= "(" root ")" | "")x").has(times("(", 100000)); },
              ThrowsMessage<Error>(HasSubstr("nested too deeply")));
  EXPECT_THAT([] { Language("root ::= root").has(""); }, ThrowsMessage<Error>(HasSubstr("no text at all")));
}

TEST(Matcher, LetsControlTokensInOnlyAsTerminals) {
  EXPECT_FALSE(Language("root ::= .* | \"<s>\"").after("").allows(control));
  Language language("root ::= <s> !<think>* <think> \"a\" | <[0,2-3]>");
  Matcher& matcher = language.after("");
  EXPECT_TRUE(matcher.allows(0) && matcher.allows(3) && !matcher.allows(4) && !matcher.allows(first_byte + '<'));
  matcher.accept(control);
  EXPECT_FALSE(matcher.allows(control));
  matcher.accept(half_character);
  EXPECT_FALSE(matcher.allows(think) || matcher.allows(first_byte + 'a'));
  matcher.accept(first_byte + 0xAC);
  matcher.accept(think);
  EXPECT_FALSE(matcher.allows(first_byte + 'b') || matcher.may_end());
  EXPECT_THROW(matcher.accept(first_byte + 'b'), Error);
  matcher.accept(first_byte + 'a');
  EXPECT_TRUE(matcher.may_end());

  Language both("root ::= <think> \"a\" | \"<think>b\"");
  Matcher& either = both.after("");
  either.accept(think);
  EXPECT_TRUE(either.allows(first_byte + 'a') && either.allows(first_byte + 'b'));
}

TEST(Builder, FindsMarkersThatOverlapThemselves) {
  Builder builder;
  const std::string through = builder.text_through("abaab");
  const std::string without = builder.text_without(Texts{"aab", "ba", "bbbb"});
  Language ending(builder.finish(through));
  Language lacking(builder.finish(without));
  for (const std::string& text : all_texts(9)) {
    EXPECT_EQ(ending.has(text), text.size() >= 5 && text.find("abaab") == text.size() - 5) << text;
    EXPECT_EQ(lacking.has(text), std::min({text.find("aab"), text.find("ba"), text.find("bbbb")}) == text.npos) << text;
  }
}

TEST(Builder, KeepsItsPartsApart) {
  Builder builder;
  const std::string one = builder.embed("\xEF\xBB\xBFroot ::= x \"x\" # x\nx ::= [x] # no line end");
  const std::string two = builder.embed("root ::= x\nx ::= \"y\"");
  const std::string odd = "\"\\\n\x01é";
  const std::string number = builder.schema(json::parse(R"({"$ref": "#/$defs/a", "$defs": {"a": {"const": 1}}})"));
  const std::string word = builder.schema(json::parse(R"({"$ref": "#/$defs/a", "$defs": {"a": {"const": "b"}}})"));
  expect_language(builder.finish(fmt::format("{} {} {} {} {}", one, two, literal(odd), number, word)),
                  {"xxy" + odd + "1\"b\""}, {"yxy" + odd + "1\"b\"", "xxy" + odd + "11"});
  EXPECT_THAT([&] { builder.embed("\nroot ::= y"); }, ThrowsMessage<Error>(HasSubstr("line 2")));
}

TEST(Schema, BoundsNumbersExactly) {
  std::mt19937 random(3);
  const auto number = [&] {
    const double digits = static_cast<double>(random() % (1U << (random() % 16))) * (random() % 3 == 0 ? -1 : 1);
    return digits / std::array{1, 1, 10, 1000}[random() % 4];
  };
  for (int round = 0; round < 200; ++round) {
    const auto [low, high] = std::minmax({number(), number()});
    Interval interval{Bound{low, random() % 2 == 0}, Bound{high, random() % 2 == 0}};
    if (round % 5 < 2) (round % 5 == 0 ? interval.low : interval.high).reset();
    const bool integers = round % 2 == 0;
    Language language("root ::= \"x\" | " + numbers_in(interval, integers));
    for (int i = 0; i < 60; ++i) {
      const double value = (i < 6 ? std::array{low, high}[i % 2] + std::array{-1, 0, 1}[i / 2] : number()) + 0.0;
      const std::string text = fmt::format("{:.10g}", value);
      const bool expected = interval.holds(std::stod(text)) && (!integers || text.find('.') == std::string::npos);
      ASSERT_EQ(language.has(text), expected) << text << " from " << low << " to " << high;
    }
    const std::string drawn = language.walk(random, 50).value();
    EXPECT_TRUE(drawn == "x" || drawn.empty() || interval.holds(std::stod(drawn))) << drawn;
  }
}

struct Case {
  std::string schema;
  Texts inside;
  Texts outside;
};

// Single quotes stand for double ones.
std::string with_quotes(std::string_view text) { return text::replaced(text, "'", "\""); }
Converted convert(std::string_view schema) { return from_schema(json::parse(with_quotes(schema), {.depth = 1000})); }

TEST(Schema, EnforcesItsKeywords) {
  const std::vector<Case> cases = {
      {"{}", {"1.5e3", "'a'", "null", "[1, {'a': [true]}]", "{\n  'a':1\n}"}, {"", "01", " 1", "1 ", "[1,]", "[  1]"}},
      {"{'type': ['String', 'null'], 'minLength': 1, 'maxLength': 2}",
       {"null", "'€😀'", R"('\n\ud83d\ude00')"},
       {"''", "'abc'", "'\n'", R"('\ud83d')", R"('\x')", "1"}},
      {"{'properties': {'a': {'type': 'integer'}, 'b': true, 'c': false, 'd': {}}, 'required': ['b']}",
       {"{'b':1}", "{'a':1,'b':1,'d':1}"},
       {"{}", "{'a':1}", "{'a':1.5,'b':1}", "{'b':1,'c':1}", "{'b':1,'e':1}", "{,'b':1}"}},
      {"{'properties': {'ab': {'const': 1}, 'a\\\\': {'const': 1}}, 'additionalProperties': {'const': 2}}",
       {"{}", "{'a':2,'':2}", "{'ab':1,'abc':2}", R"({'a\\':1})"},
       {"{'ab':2}", R"({'a\u0062':2})", R"({'a\\':2})", "{'b':1}"}},
      {"{'required': ['a']}", {"{'a':1}", "{'a':1,'b':1}"}, {"{}"}},
      {"{'type': 'object', 'properties': {}}", {"{}"}, {"{'a':1}"}},
      {"{'propertyNames': {'enum': ['a', 'b']}, 'minProperties': 1, 'maxProperties': 2}",
       {"{'b':1}", "{'a':1,'b':1}"},
       {"{}", "{'c':1}", "{'a':1,'b':1,'a':1}"}},
      {"{'patternProperties': {'^x+$': {'type': 'null'}}}", {"{'xx':null}"}, {"{'xx':1}"}},
      {"{'patternProperties': {'x': {'minimum': 1}}, 'allOf': [{'additionalProperties': {'maximum': 2}}]}",
       {"{'x':1}"},
       {"{'x':0}", "{'x':3}"}},
      {"{'items': {'type': 'boolean'}, 'minItems': 2, 'maxItems': 3}",
       {"[true,false]", "[true,true,true]"},
       {"[]", "[true]", "[1,2]", "[true,true,true,true]"}},
      {"{'prefixItems': [{'const': 1}, {'const': 2}], 'minItems': 1}", {"[1]", "[1,2]"}, {"[]", "[2]", "[1,2,2]"}},
      {"{'items': [{'const': 1}], 'additionalItems': {'const': 2}, 'maxItems': 3}",
       {"[]", "[1]", "[1,2,2]"},
       {"[2]", "[1,1]", "[1,2,2,2]"}},
      {"{'enum': ['a', 'long', 1, 7, null, {'b': [1]}], 'maxLength': 1, 'maximum': 5}",
       {"'a'", "1", "null", "{'b':[1]}"},
       {"'long'", "7"}},
      {"{'allOf': [{'enum': [1, 2, 2, 'a']}, {'enum': [2, 3, 'a']}], 'type': 'integer'}", {"2"}, {"1", "3", "'a'"}},
      {"{'anyOf': [{'not': {}}, {'const': null}]}", {"null"}, {"1"}},
      {"{'type': 'integer', 'nullable': true, 'minimum': 1, 'exclusiveMinimum': true}", {"2", "null"}, {"1"}},
      {"{'type': 'integer', 'minimum': -9007199254740991, 'maximum': 9007199254740991}",
       {"0", "-9007199254740991", "9007199254740991"},
       {"9007199254740992", "-9007199254740992"}},
      {"{'allOf': [{'properties': {'a': {'minimum': 1}}}, {'properties': {'a': {'maximum': 2}, 'b': {}}}],"
       " 'anyOf': [{'required': ['a']}, {'required': ['b']}]}",
       {"{'a':1.5}", "{'b':1}"},
       {"{}", "{'a':3}", "{'a':0}"}},
      {"{'$ref': '#/$defs/a~1b%20c', '$defs': {'a/b c': {'anyOf': [{'type': 'null'}, {'items': {'$ref': '#'}}]}}}",
       {"null", "[[null],[]]"},
       {"[1]"}},
      {R"({'pattern': '^(?:a|b\\d{2})+?[^\\w]\\.$'})",
       {"'ab12 .'", R"('a\'.')", R"('a\n.')"},
       {"'b1 .'", "'a'.'", "'a x'"}},
      {"{'pattern': 'b|^c$|(^d)'}", {"'abc'", "'c'", "'dx'"}, {"'cc'", "'xd'"}},
      {"{'pattern': '^#[a-z-]+$', 'minLength': 3, 'maxLength': 4}", {"'#a-'", "'#abc'"}, {"'#a'", "'#abcd'"}},
      {"{'format': 'date-time'}",
       {"'2024-02-29T23:59:59.5+01:00'", "'2000-02-29T00:00:00Z'"},
       {"'2100-02-29T00:00:00Z'", "'2024-04-31T00:00:00Z'", "'2024-01-01T24:00:00Z'", "'2024-01-01'"}},
      {"{'format': 'email'}", {"'a.b+c@mail.example.org'"}, {"'a@b'", "'.a@b.org'"}},
      {"{'format': 'uri'}", {"'https://example.org:80/a%20b?c=d#e'", "'urn:a:b'"}, {"'example.org'", "'a://b c'"}},
      {"{'format': 'ipv4'}", {"'10.0.0.255'"}, {"'10.0.0.256'", "'010.0.0.1'"}},
      {"{'format': 'ipv6'}", {"'::1'", "'1:2:3:4:5:6:7:8'"}, {"'1::2::3'"}},
      {"{'format': 'duration'}", {"'P1DT2H'", "'PT5M'"}, {"'P'", "'P1DT'"}},
  };
  std::mt19937 random(4);
  for (Case each : cases) {
    SCOPED_TRACE(each.schema);
    const Converted converted = convert(each.schema);
    EXPECT_THAT(converted.warnings, IsEmpty());
    for (Texts* texts : {&each.inside, &each.outside}) {
      for (std::string& text : *texts) text = with_quotes(text);
    }
    expect_language(converted.gbnf, each.inside, each.outside);
    Language language(converted.gbnf);
    for (int finished = 0, round = 0; finished < 5; ++round) {
      ASSERT_LT(round, 100);
      const std::optional<std::string> text = language.walk(random, 400);
      if (!text) continue;
      ++finished;
      EXPECT_NO_THROW(json::parse(*text)) << *text;
    }
  }
}

TEST(Schema, NamesWhatItDoesNotEnforce) {
  const std::pair<const char*, const char*> cases[] = {
      {"{'type': 'array', 'uniqueItems': true, 'title': 'x', 'multipleOf': 2}", "uniqueItems"},
      {"{'not': {'const': 1}}", "not is not"},
      {"{'pattern': '^(?!a)'}", "pattern \"^(?!a)\""},
      {"{'pattern': 'a^'}", "pattern"},
      {"{'format': 'colour'}", "format \"colour\""},
      {"{'pattern': '^(ab)+$', 'maxLength': 3}", "maxLength"},
      {"{'enum': ['a'], 'pattern': 'b'}", "pattern beside"},
      {"{'oneOf': [{}, {}]}", "oneOf"},
      {"{'properties': {'a': {}}, 'minProperties': 1}", "minProperties"},
  };
  for (const auto& [schema, named] : cases)
    EXPECT_THAT(convert(schema).warnings, ElementsAre(HasSubstr(named))) << schema;
}

TEST(Schema, RefusesWithTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"'object'", "must be an object"},
      {"{'type': 'str'}", "the type \"str\""},
      {"{'properties': []}", "properties cannot be []"},
      {"{'minLength': -1}", "minLength cannot be -1"},
      {"{'required': [1]}", "must list names"},
      {"{'$ref': 'other.json'}", "nothing is fetched"},
      {"{'$ref': '#/$defs/a'}", "leads nowhere"},
      {"{'type': 'integer', 'minimum': 0.2, 'maximum': 0.8}", "no value meets"},
      {"{'properties': {'a': {'enum': []}}, 'required': ['a']}", "no value meets"},
      {times("{'items':", 300) + "{}" + times("}", 300), "nested more than 200"},
      {"{'allOf': [" + times("{'anyOf': [{'minLength': 1}, {'minLength': 2}]},", 40) + "{}]}", "choices multiply"},
  };
  for (const auto& each : cases)
    EXPECT_THAT([&] { convert(each.first); }, ThrowsMessage<Error>(HasSubstr(each.second)));
}

TEST(Schema, GrowsInProportion) {
  std::string doubling = "{'$ref': '#/$defs/0', '$defs': {'50': {'type': 'null'}";
  for (int i = 0; i < 50; ++i) {
    doubling += fmt::format(",'{0}': {{'properties': {{'a': {1}, 'b': {{'anyOf': [{1}, {1}]}}}}}}", i,
                            fmt::format("{{'$ref': '#/$defs/{}'}}", i + 1));
  }
  EXPECT_LT(convert(doubling + "}}").gbnf.size(), 50 * 500);

  std::string optional = "{'properties': {'last': {}";
  for (int i = 0; i < 2000; ++i) optional += fmt::format(",'p{}': {{}}", i);
  const std::string gbnf = convert(optional + "}}").gbnf;
  EXPECT_LT(gbnf.size(), 2000 * 200);
  expect_language(gbnf, {R"({"p7":1,"p1999":2})"}, {R"({"p7":1,"p7":2})"});

  std::string choices = "{'enum': ['last'";
  for (int i = 0; i < 8000; ++i) choices += fmt::format(",'{}'", i);
  expect_language(convert(choices + "]}").gbnf, {"\"7999\""}, {"\"8000\""});
}

}  // namespace
}  // namespace snug::grammar
