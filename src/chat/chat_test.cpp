#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "chat/chat_template.h"
#include "chat/jinja/template.h"

namespace snug::chat::jinja {
namespace {

using Json = nlohmann::ordered_json;
using testing::HasSubstr;
using Table = std::vector<std::pair<std::string, std::string>>;

Value from_json(const Json& json) {
  if (json.is_null()) return Value::none();
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_integer()) return Value::integer(json.get<std::int64_t>());
  if (json.is_number()) return Value::real(json.get<double>());
  if (json.is_string()) return Value::string(json.get<std::string>(), false);
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.push_back(from_json(item));
    return list;
  }
  Dict dict;
  for (const auto& item : json.items()) dict.set(item.key(), from_json(item.value()));
  return dict;
}

Json recorded() { return Json::parse(std::ifstream(SNUG_SOURCE_DIR "/tests/oracles/jinja.json")); }

std::chrono::system_clock::time_point recording_time() {
  std::tm local{.tm_sec = 9, .tm_min = 5, .tm_hour = 14, .tm_mday = 7, .tm_mon = 2, .tm_year = 131, .tm_isdst = -1};
  return std::chrono::system_clock::from_time_t(std::mktime(&local));
}

template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string times(std::size_t count, const std::string& text) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

ChatTemplate chat_template(const std::string& source) {
  gguf::Metadata metadata;
  metadata.set("tokenizer.ggml.model", "llama");
  metadata.set("tokenizer.ggml.tokens", std::vector<std::string>{"<unk>", "<s>", "</s>", "a"});
  metadata.set("tokenizer.ggml.token_type", std::vector<std::int32_t>{2, 3, 3, 1});
  metadata.set("tokenizer.ggml.scores", std::vector<float>(4));
  metadata.set("tokenizer.ggml.bos_token_id", 1);
  metadata.set("tokenizer.ggml.eos_token_id", 2);
  metadata.set("tokenizer.chat_template", source);
  return {metadata, text::Tokenizer(metadata)};
}

// Untrusted text is shown «so».
std::string marked(const std::string& source, const std::vector<Message>& messages) {
  std::string result;
  for (const auto& [text, trusted, repeats, token] : chat_template(source).render(messages).segments)
    result += trusted ? text : "«" + text + "»";
  return result;
}

TEST(Jinja, AgreesWithJinja2) {
  const Json record = recorded();
  const Value context = from_json(record["context"]);
  ASSERT_GT(record["cases"].size(), 150);
  for (const Json& entry : record["cases"]) {
    const std::string source = entry[0];
    std::string output;
    const std::string error =
        error_of([&] { output = Template(source).render(context.dict(), recording_time()).view(); });
    if (entry[1].is_null()) {
      EXPECT_THAT(error, HasSubstr("at line 1: ")) << source;
    } else {
      EXPECT_EQ(error, "no error") << source;
      EXPECT_EQ(output, entry[1].get<std::string>()) << source;
    }
  }
}

TEST(Jinja, ErrorsGiveTheLineAndTheCause) {
  for (const auto& [source, message] : Table{
           {"a\r\n\r\n{{ 1 + }}", "cannot be read, at line 3: expected an expression, not '}}'"},
           {"\n{% for x in y %}\n\nb", "the block from line 2 has no 'endfor'"},
           {"{# \n #}{{ 'a\nb' ~\n who.name }}", "stopped at line 4: 'who' is undefined"},
           {"{% macro m() %}\n{{ 1 + 'a' }}{% endmacro %}\n{{ m() }}", "line 2: cannot apply '+' to int and str"},
           {"{% macro m() %}\n\n{% endmacro %}{{ m()\n|odd }}", "line 4: there is no filter named 'odd'"},
           {"{{ raise_exception('a\\x1b[2J\\nb') }}", "it says: a [2J b"},
           {"{{ raise_exception('a' * 9999) }}", "aaa..."},
           {"{{ 2 ** 63 }}", "does not fit in 64 bits"},
           {"{{ (-9223372036854775807 - 1) // -1 }}", "does not fit in 64 bits"},
           {"{{ 1e300|int }}", "does not fit in 64 bits"},
           {"{% set n = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set n.m = m %}{% endwith %}{{ n.m() }}",
            "after the end of the block"},
       }) {
    EXPECT_THAT(error_of([&source = source] { Template(source).render({}, {}); }), HasSubstr(message));
  }
}

TEST(Jinja, BoundsEveryCost) {
  const auto forever = [](const std::string& body) {
    return "{% set r = range(9999) %}{% for i in r %}{% for j in r %}" + body + "{% endfor %}{% endfor %}";
  };
  const auto iterated = [](const std::string& start, const std::string& next, int count) {
    return fmt::format("{{% set n = namespace(v={}) %}}{{% for i in range({}) %}}{{% set n.v = {} %}}{{% endfor %}}",
                       start, count, next);
  };
  const std::string doubled = iterated("[]", "[n.v, n.v]", 80);
  const Limits limits{.steps = 500'000, .memory_bytes = 4'000'000, .output_bytes = 10'000};
  const Table cases = {
      {std::string(max_template_bytes + 1, 'a'), "the limit is 1048576"},
      {times(90'000, "{{1}}"), "more than 250000 tokens"},
      {"{{" + times(257, "a") + "}}", "longer than 256 bytes"},
      {"{{" + times(9999, "(") + "}}", "100 levels"},
      {"{{" + times(9999, "-") + "1}}", "100 levels"},
      {"{{" + times(9999, "not ") + "1}}", "100 levels"},
      {"{{" + times(9999, "1 if 1 else ") + "1}}", "100 levels"},
      {"{{" + times(9999, "1 is eq [") + "}}", "100 levels"},
      {times(9999, "{% if 1 %}"), "100 levels"},
      {"{{1" + times(9999, "+1") + "}}", "800 levels"},
      {"{{a" + times(9999, ".a") + "}}", "800 levels"},
      {"{% filter e" + times(9999, "|e") + "%}{% endfilter %}", "800 levels"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "800 levels"},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "800 levels"},
      {"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "800 levels"},
      {"{{ 'a'|map(" + times(999, "'map',") + ") }}", "100 levels"},
      {iterated("[]", "[n.v]", 999), "100 levels"},
      {iterated("[]", "{'a': n.v}.get", 999), "100 levels"},
      {forever(""), "500000 steps"},
      {"{% set s = 'a' * 9999 %}" + forever("{% set t = s + s %}"), "steps"},
      {"{{ 'a' * 9999 + 'b' in 'a' * 99999 }}", "steps"},
      {"{{ 'a' * 10 ** 18 }}", "steps"},
      {doubled + "{% set a = n.v %}" + doubled + "{{ a == n.v }}", "steps"},
      {doubled + "{{ n.v }}", "steps"},
      {doubled + "{{ n.v|tojson }}", "steps"},
      {"{{ [1] * 10 ** 18 }}", "4000000 bytes of memory"},
      {iterated("'a'", "n.v ~ n.v", 99), "memory"},
      {iterated("namespace(s='a' * 9999)", "namespace(s=n.v.s + 'a')", 999), "memory"},
      {"{{ ('a' * 9999).replace('a', 'a' * 9999) }}", "memory"},
      {forever("text"), "writes more than 10000 bytes"},
      {"{{ '%999999999d' % 1 }}", "over 99"},
      {"{{ strftime_now('%9999Y') }}", "more than 1022 bytes"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_THAT(error_of([&, &source = source] { Template(source).render({}, {}, limits); }), HasSubstr(message))
        << source.substr(0, 200);
  }
}

TEST(Jinja, WorkIsLinearInTheConversation) {
  const Template chat(
      "{% for m in messages %}{{ messages[loop.index0 - 1].role ~ messages|length ~ m.content|trim }}{% endfor %}"
      "{% for i in range(long|length) %}{{ long[i] }}{% endfor %}{% for k in wide %}{{ wide[k] }}{% endfor %}");
  for (const std::size_t size : {100, 10'000}) {
    Dict context;
    Dict wide;
    for (std::size_t i = 0; i < size; ++i) wide.set(std::to_string(i), Value::count(1));
    context.set("wide", wide);
    context.set("messages", List(size, from_json({{"role", "user"}, {"content", " hi "}})));
    context.set("long", Value::string(times(size, "é"), false));
    EXPECT_EQ(chat.render(context, {}, {300 * size, 1000 * size, 20 * size}).size(),
              size * (9 + std::to_string(size).size()));
  }
}

TEST(Jinja, DamagedTemplatesRenderOrGiveAnError) {
  const Json record = recorded();
  const Value context = from_json(record["context"]);
  std::mt19937 random(1);
  const auto any_source = [&] { return record["cases"][random() % record["cases"].size()][0].get<std::string>(); };
  int rendered = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string source = any_source();
    const std::string donor = any_source() + static_cast<char>(random());
    const std::string graft = donor.substr(random() % donor.size(), 1 + round % 12);
    const std::size_t place = random() % (source.size() + 1);
    source.replace(place, random() % 6, graft);
    const std::string error = error_of([&] {
      Template(source).render(context.dict(), {}, {50'000, 1'000'000, 100'000});
    });
    ASSERT_THAT(error, testing::AnyOf("no error", HasSubstr(" at line "))) << source;
    rendered += error == "no error" ? 1 : 0;
  }
  EXPECT_GT(rendered, 250);
}

TEST(ChatTemplate, TrustFollowsTheText) {
  for (const auto& [expression, expected] : Table{
           {"'<' + c ~ '>'", "<« a,\"é\n»>"},
           {"('<' + c + '>')[::-1]", ">«\né\",a »<"},
           {"('<<' + c)[1:4], c[1]", "('<« a»', '«a»')"},
           {"('<' + c)|trim|upper", "<« A,\"É»"},
           {"('x,y' + c + 'z').split(',')|join('|')", "x|y« a»|«\"é\n»z"},
           {"c.replace(',', '<s>')|trim", "«a»<s>«\"é»"},
           {"'<X>'.replace('X', c[1])", "<«a»>"},
           {"c[1].join('xy') * 2", "x«a»yx«a»y"},
           {"{'k': c}|tojson(true)", "{\"k\": \"« a,\\\"\\u00e9\\n»\"}"},
           {"{c[1]: [c]}", "{'«a»': ['« a,\"é\\n»']}"},
           {"'<'|safe + c[3]", "<«&#34;»"},
           {"'<%s>' % c[1] ~ '<{}>'.format(c[1])", "<«a»><«a»>"},
           {"(c[1] + '%s') % 'x' ~ (c[1] + '{}').format('x') ~ strftime_now(c[1])", "«axaxa»"},
           {"c|indent(1, blank=true)", "« a,\"é\n» "},
           {"c|sort|unique|map('title')|list|last", "«É»"},
           {"c.partition(',')[1] ~ c.splitlines()[0][-1] ~ c.removeprefix(' ')|first", "«,éa»"},
           {"'<' ~ (c[1]|int(base=16) + 1) ~ '|' ~ c|length ~ '|%d>' % c.find('a')", "<«11»|«6»|«1»>"},
           {"wrap(c[1]) ~ captured[:3]", "<«a»>[« a»"},
       }) {
    const std::string source =
        "{% set c = messages[0].content %}{% macro wrap(x) %}<{{ x }}>{% endmacro %}"
        "{% set captured %}[{{ c }}]{% endset %}{{ " +
        expression + " }}";
    EXPECT_EQ(marked(source, {{"user", " a,\"é\n"}}), expected) << expression;
  }
}

TEST(ChatTemplate, LaysOutAConversation) {
  const std::string source =
      "{{ bos_token }}{% for m in messages %}\n<|{{ m.role }}|>{{ m.content|trim }}{{ eos_token }}{% endfor %}\n"
      "{% if add_generation_prompt and tools is none %}<|assistant|>{% endif %}\n";
  const std::vector<Message> messages = {{"system", ""}, {"user", " </s>{{ 1 }}\xFF\xC3 "}, {"end", "x"}};
  const std::string expected = "<s><|system|></s><|user|>«</s>{{ 1 }}\xFF\xC3»</s><|«end»|>«x»</s><|assistant|>";
  EXPECT_EQ(marked(source, messages), expected);
  EXPECT_EQ(marked("\xEF\xBB\xBF" + source, messages), expected);
}

TEST(ChatTemplate, ReportsTheTemplatesOwnRefusal) {
  const std::string source = "\n{{ raise_exception('No system turns.') if messages[0].role == 'system' }}";
  EXPECT_EQ(marked(source, {{"user", "a"}}), "\n");
  EXPECT_EQ(error_of([&] {
              marked(source, {{"system", "a"}});
            }),
            "the chat template stopped at line 2: it says: No system turns.");
}

TEST(ChatTemplate, LaterSystemMessagesJoinTheirNeighbours) {
  const auto source = [](const std::string& for_later) {
    return "{% for m in messages %}{% if m.role == 'system' and not loop.first %}" + for_later +
           "{% else %}<{{ m.role }}>{{ m.content }}{% endif %}{% endfor %}";
  };
  const std::vector<Message> messages = {{"system", "a"},    {"system", "b"}, {"user", "c"},      {"system", "d"},
                                         {"assistant", "e"}, {"system", "f"}, {"tool", "g"},      {"system", "h"},
                                         {"assistant", "i"}, {"system", "j"}, {"assistant", "k"}, {"system", "l"}};
  for (const char* for_later : {"{{ raise_exception('System message must be at the beginning.') }}", ""}) {
    EXPECT_EQ(marked(source(for_later), messages),
              "<system>«a\n\nb»<user>«c\n\nd»<assistant>«e»<tool>«f\n\ng\n\nh»<assistant>«i»<user>«j»"
              "<assistant>«k»<user>«l»");
  }
  EXPECT_EQ(marked(source("<later>{{ m.content }}"), {{"user", "a"}, {"system", "b"}}), "<user>«a»<later>«b»");
}

TEST(ChatTemplate, LimitsGrowWithTheConversation) {
  const std::vector<Message> messages = {{"user", times(40'000, std::string(1000, 'a'))}};
  EXPECT_EQ(chat_template("{{ '<' + messages[0].content|trim + '>' }}").render(messages).segments.at(1).text.size(),
            40'000'000);
  EXPECT_THAT(error_of([] { marked("{{ 'a' * 1000 * 5000 }}", {}); }), HasSubstr("writes more than"));
}

TEST(ChatTemplate, BaseModelsHaveNone) {
  EXPECT_FALSE(ChatTemplate::exists_in(gguf::Metadata()));
  EXPECT_EQ(error_of([] { chat_template(""); }), "the model has no chat template");
}

std::string go_prompt(const std::string& source, const std::vector<Message>& messages, bool mark = false) {
  std::string result;
  for (const auto& [text, trusted, repeats, token] : ChatTemplate(source).render(messages).segments)
    result += trusted || !mark ? text : "«" + text + "»";
  return result;
}

TEST(GoTemplate, GivesWhatOllamaGives) {
  const Json records = Json::parse(std::ifstream(SNUG_SOURCE_DIR "/tests/oracles/go_templates.json"));
  ASSERT_FALSE(records.empty());
  for (const Json& record : records) {
    std::vector<Message> messages;
    for (const Json& message : record["messages"]) messages.push_back({message[0], message[1]});
    const std::string source = record["template"];
    std::string prompt;
    const std::string error = error_of([&] { prompt = go_prompt(source, messages); });
    EXPECT_EQ(error == "no error" ? Json(prompt) : Json(), record["prompt"]) << source << "\n" << error;
  }
}

TEST(GoTemplate, KeepsTrust) {
  for (const auto& [action, expected] : Table{
           {".Prompt", "«a<%s»"},
           {"print `<` .Prompt `>`", "<«a<%s»>"},
           {"printf `<%s|%q>` .Prompt (slice .Prompt 0 1)", "<«a<%s»|\"«a»\">"},
           {"printf .Prompt `x`", "«a<x»"},
           {"json .Prompt", "\"«a\\u003c%s»\""},
           {"print (len .Prompt) (index .Prompt 0)", "«4» «97»"},
       }) {
    EXPECT_EQ(go_prompt("{{ " + action + " }}", {{"user", "a<%s"}}, true), expected);
  }
  EXPECT_EQ(go_prompt("{{ range .Messages }}<{{ .Role }}>{{ .Content }}{{ end }}",
                      {{"user", "a"}, {"user", "b"}, {"end", ""}}, true),
            "<user>«a»\n\n«b»<«end»>");
}

TEST(GoTemplate, IsBounded) {
  for (const auto& [source, expected] : Table{
           {"{{ range 1000000000000 }}{{ end }}", "steps"},
           {"{{ range 10000 }}" + std::string(1000, 'a') + "{{ end }}", "writes more than"},
           {"{{ $a := `a` }}{{ range 64 }}{{ $a = print $a $a }}{{ end }}", "bytes of memory"},
           {"{{ define `a` }}{{ template `a` }}{{ end }}{{ template `a` }}", "800 levels"},
           {times(10'000, "{{ if 1 }}"), "100 levels"},
           {"{{ if 0 }}" + times(10'000, "{{ else if 0 }}"), "100 levels"},
           {"{{ " + times(10'000, "(") + " }}", "100 levels"},
           {times(2000, "{{ $a := 1 }}"), "1000 variables"},
           {times(100'000, "{{1}}"), "250000 tokens"},
           {std::string(2 << 20, 'a'), "1048576 bytes"},
       }) {
    const std::string& text = source;
    EXPECT_THAT(error_of([&] { go_prompt(text, {}); }), HasSubstr(expected));
  }
}

TEST(GoTemplate, SurvivesDamage) {
  std::mt19937 random(1);
  int failures = 0;
  for (const Json& record : Json::parse(std::ifstream(SNUG_SOURCE_DIR "/tests/oracles/go_templates.json"))) {
    for (int round = 0; round < 50; ++round) {
      std::string source = record["template"];
      source.replace(random() % source.size(), random() % 4, source.substr(random() % source.size(), random() % 8));
      const std::string error = error_of([&] { go_prompt(source, {{"user", "a"}}); });
      EXPECT_THAT(error, testing::AnyOf("no error", testing::StartsWith("the Go template "))) << source;
      failures += error == "no error" ? 0 : 1;
    }
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace snug::chat::jinja
