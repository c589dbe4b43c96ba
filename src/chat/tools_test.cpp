#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "base/error.h"
#include "chat/chat_template.h"
#include "grammar/matcher.h"

// NOLINTBEGIN(performance-inefficient-*): samples are put together where they are used
namespace snug::chat {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Messages = std::vector<Message>;
using Table = std::vector<std::pair<std::string, std::string>>;

constexpr Token first_byte = 3;

gguf::Metadata metadata_with(const std::string& source) {
  std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  std::vector<std::int32_t> types(tokens.size(), 1);
  tokens.insert(tokens.end(), {"[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]", "<|python_tag|>", "<|channel|>",
                               "<|message|>", "<|constrain|>", "<|start|>", "<|end|>", "<|call|>", "<|tool_call|>",
                               "<|\"|>", "<｜tool▁sep｜>", "<｜tool▁calls▁begin｜>", "<｜tool▁call▁end｜>"});
  types.resize(tokens.size(), 3);
  gguf::Metadata metadata;
  metadata.set("tokenizer.ggml.model", "llama");
  metadata.set("tokenizer.ggml.tokens", tokens);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.scores", std::vector<float>(tokens.size()));
  metadata.set("tokenizer.ggml.add_space_prefix", false);
  metadata.set("tokenizer.chat_template", source);
  return metadata;
}

const text::Tokenizer& tokenizer() {
  static const text::Tokenizer made(metadata_with(""));
  return made;
}

ChatTemplate load(const std::string& source, const Overrides& overrides = {}) {
  return {metadata_with(source), tokenizer(), overrides};
}

// `call` writes one call, `c`.
std::string jinja_with(const std::string& call, const std::string& tail = "") {
  return "{{ tools|tojson if tools }}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
         "{% for c in m.tool_calls|map(attribute='function') %}" +
         call + "{% endfor %}</s>{% endfor %}{% if add_generation_prompt %}<assistant>" + tail + "{% endif %}";
}

Options with_tools() {
  return {.tools = {{"find", "Searches", json::parse(R"({"type": "object", "required": ["text"], "properties": {
                       "text": {"type": "string"}, "count": {"type": "integer", "minimum": 0, "maximum": 99},
                       "mode": {"$ref": "#/$defs/mode"}}, "$defs": {"mode": {"enum": ["1", "two"]}}})")},
                    {"now"}}};
}

// Untrusted text is shown «so».
std::string shown(const std::vector<text::Segment>& segments, bool mark = false) {
  std::string result;
  for (const auto& [text, trusted, repeats, token] : segments) result += trusted || !mark ? text : "«" + text + "»";
  return result;
}

struct Reading {
  void add(const Parsed& parsed) {
    reasoning += parsed.reasoning;
    text += parsed.text;
    for (const ToolCall& call : parsed.tool_calls) calls += call.name + json::dump(call.arguments);
  }
  std::string all() const { return reasoning + "|" + text + "|" + calls; }

  std::string reasoning;
  std::string text;
  std::string calls;
};

// "reasoning|text|calls", which must not depend on the cuts.
std::string read(const ChatTemplate& chat, std::string_view output, const Options& options = with_tools()) {
  const Prompt prompt = chat.render(Messages{{"user", "Hi"}}, options);
  std::mt19937 random(1);
  std::string first;
  for (const std::size_t longest : {std::size_t{1} << 30, std::size_t{1}, std::size_t{3}, std::size_t{11}}) {
    OutputParser parser = chat.parser(prompt, options);
    Reading reading;
    for (std::size_t at = 0, size = 0; at < output.size(); at += size) {
      size = 1 + random() % longest;
      reading.add(parser.push(output.substr(at, size)));
    }
    reading.add(parser.finish());
    if (first.empty()) first = reading.all();
    EXPECT_EQ(reading.all(), first) << output;
  }
  return first;
}

struct Sample {
  std::string name;
  std::string source;
  std::string first;  // calls find with `found`
  std::string rest;   // calls now
};

// The text holds what might end a block too early.
const std::string found = R"(find{"text":"é \"}]</tool_call>","count":2})";
const std::string arguments = R"({"text": "é \"}]</tool_call>", "count": 2})";
const std::string bare_text = "é \"}]</tool_call>";
const std::string json_call = R"({"name": "find", "arguments": )" + arguments + "}";
const std::string json_now = R"({"name": "now", "arguments": {}})";
const std::string hermes = jinja_with("<tool_call>{{ c|tojson }}</tool_call>");
const std::string thinker = jinja_with("<tool_call>{{ c|tojson }}</tool_call>", "{# <think> #}");
const std::string channels = jinja_with(
    " to=functions.{{ c.name }}<|channel|>commentary<|message|>{{ c.arguments|tojson }}", "<|start|>assistant");

std::string deepseek(const std::string& call) {
  return jinja_with("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>" + call + "<｜tool▁call▁end｜><｜tool▁calls▁end｜>");
}

std::string each_argument(const std::string& argument) {
  return "{% for k, v in c.arguments|items %}" + argument + "{% endfor %}";
}

const std::vector<Sample> samples = {
    {"hermes", hermes, "<tool_call>\n" + json_call + "\n</tool_call>", "\n<tool_call>" + json_now + "</tool_call>"},
    {"llama", jinja_with("{{ c|tojson }}"), R"({"name": "find", "parameters": )" + arguments + "}", "; " + json_now},
    {"python_tag", jinja_with("{{ c|tojson }}"), "<|python_tag|>" + json_call, "\n" + json_now},
    {"mistral", jinja_with("[TOOL_CALLS][{{ c|tojson }}]"), "[TOOL_CALLS] [" + json_call, ", " + json_now + "]"},
    {"mistral_args", jinja_with("[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments|tojson }}"),
     "[TOOL_CALLS]find[ARGS]" + arguments, "[TOOL_CALLS]now[CALL_ID]abcdefghi[ARGS]{}"},
    {"qwen_xml",
     jinja_with("<tool_call><function={{ c.name }}>" + each_argument("<parameter={{ k }}>\n{{ v }}\n</parameter>") +
                "</function></tool_call>"),
     "<tool_call>\n<function=find>\n<parameter=text>\n" + bare_text +
         "\n</parameter>\n<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>",
     "\n<tool_call>\n<function=now>\n</function>\n</tool_call>"},
    {"glm",
     jinja_with("<tool_call>{{ c.name }}" + each_argument("<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>") +
                "</tool_call>"),
     "<tool_call>find\n<arg_key>text</arg_key>\n<arg_value>" + bare_text +
         "</arg_value><arg_key>count</arg_key><arg_value>2</arg_value>\n</tool_call>",
     "<tool_call>now</tool_call>"},
    {"deepseek_v3", deepseek("function<｜tool▁sep｜>{{ c.name }}\n```json\n{{ c.arguments|tojson }}\n```"),
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>find\n```json\n" + arguments +
         "\n```<｜tool▁call▁end｜>",
     "\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"deepseek_v31", deepseek("{{ c.name }}<｜tool▁sep｜>{{ c.arguments|tojson }}"),
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>find<｜tool▁sep｜>" + arguments + "<｜tool▁call▁end｜>",
     "<｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"granite", jinja_with("", "{# <|tool_call|> #}"), "<|tool_call|>[" + json_call, ", " + json_now + "]"},
    {"phi", "{% for m in messages %}{{ m.content }}{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools }}{% endfor %}",
     "<|tool_call|>[" + json_call, ", " + json_now + "]<|/tool_call|>"},
    {"olmo",
     jinja_with("<function_calls>{{ c.name }}(" + each_argument("{{ k }}={{ v|tojson }}") + ")</function_calls>"),
     "<function_calls>find(text='" + bare_text + "', count=2)", "\nnow()</function_calls>"},
    {"gemma",
     jinja_with("<|tool_call>call:{{ c.name }}{ " + each_argument("{{ k }}:<|\"|>{{ v }}<|\"|>") + "}<tool_call|>"),
     "<|tool_call>call:find{text:<|\"|>" + bare_text + "<|\"|>,count:2}<tool_call|>",
     "<|tool_call>call:now{}<tool_call|>"},
    {"harmony", channels, "<|channel|>commentary to=functions.find <|constrain|>json<|message|>" + arguments,
     "<|end|><|start|>assistant to=functions.now<|channel|>commentary json<|message|>{}"},
    {"learnt", jinja_with("<ask>[{{ c|tojson }}]</ask>"), "<ask>[" + json_call, "," + json_now + "]</ask>"},
};

class Formats : public testing::TestWithParam<Sample> {};
INSTANTIATE_TEST_SUITE_P(All, Formats, testing::ValuesIn(samples), [](const auto& each) { return each.param.name; });

TEST_P(Formats, ReadsCalls) {
  const ChatTemplate chat = load(GetParam().source);
  const std::string output = GetParam().first + GetParam().rest;
  EXPECT_TRUE(chat.abilities().tools);
  EXPECT_EQ(read(chat, output), "||" + found + "now{}");
  Options options = with_tools();
  options.tool_choice.parallel = false;
  EXPECT_EQ(read(chat, output, options), "||" + found);
  options.tool_choice.mode = ToolChoice::Mode::none;
  EXPECT_EQ(read(chat, GetParam().first, options), "|" + GetParam().first + "|");
}

TEST_P(Formats, ACallThatIsCutOffOrUnknownIsText) {
  const ChatTemplate chat = load(GetParam().source);
  const std::string& call = GetParam().first;
  for (std::size_t size = call.find("find"); size < call.find("count"); size += 3) {
    EXPECT_EQ(read(chat, call.substr(0, size)), "|" + call.substr(0, size) + "|");
  }
  const std::string unknown = std::string(call).replace(call.find("find"), 4, "lose");
  EXPECT_EQ(read(chat, unknown), "|" + unknown + "|");
}

TEST_P(Formats, DamageLosesNoText) {
  const ChatTemplate chat = load(GetParam().source);
  std::mt19937 random(2);
  for (int round = 0; round < 60; ++round) {
    std::string output = GetParam().first + GetParam().rest;
    output.replace(random() % output.size(), random() % 4, output.substr(random() % output.size(), random() % 9));
    const std::string result = read(chat, output);
    if (result.ends_with('|') && GetParam().name != "harmony") {
      EXPECT_EQ(result, "|" + output + "|");
    }
  }
}

// Writes at random within the grammar, and returns what the parser makes of that.
Reading wander(const ChatTemplate& chat, const Options& options, const json::Value* schema, std::mt19937& random) {
  static const grammar::Lexicon lexicon{text::Vocabulary(metadata_with(""))};
  static grammar::Workspace workspace;
  const Prompt prompt = chat.render(Messages{{"user", "Hi"}}, options);
  const grammar::Grammar rules = grammar::parse(chat.grammar(prompt, options, schema, "").gbnf, lexicon.names());
  grammar::Matcher matcher(lexicon, workspace);
  matcher.start(rules);
  OutputParser parser = chat.parser(prompt, options);
  Reading reading;
  while (!matcher.may_end() || random() % 3 == 0) {
    std::vector<Token> allowed;
    for (Token token = 0; token < lexicon.count(); ++token) {
      if (matcher.allows(token)) allowed.push_back(token);
    }
    if (allowed.empty()) break;
    std::vector<Token> next = {allowed[random() % allowed.size()]};
    // Chance would never spell the marker that ends a free text.
    for (const std::string_view end : {"\"", "</parameter>", "</arg_value>", "</think>", "<|\"|>", "<|end|>"}) {
      const std::vector<Token> tokens = tokenizer().encode(std::array{text::Segment{std::string(end), true}});
      const bool is_free = allowed.size() > 100 && matcher.allows(first_byte + 'a') && matcher.allows(tokens[0]);
      if (is_free && random() % 8 == 0 && (tokens.size() == 1 || matcher.allows(first_byte + '\n'))) next = tokens;
    }
    for (const Token token : next) {
      if (!matcher.allows(token)) break;
      matcher.accept(token);
      reading.add(parser.push(parser.piece(tokenizer(), token)));
    }
  }
  EXPECT_TRUE(matcher.may_end());
  reading.add(parser.finish());
  return reading;
}

TEST_P(Formats, TheGrammarAllowsOnlyCalls) {
  const ChatTemplate chat = load(GetParam().source);
  std::mt19937 random(3);
  Options options = with_tools();
  for (const std::string name : {"", "", "", "find", "find", "find", "now"}) {
    options.tool_choice = {ToolChoice::Mode::required, name};
    const Reading reading = wander(chat, options, nullptr, random);
    EXPECT_EQ(reading.text, "");
    EXPECT_THAT(reading.calls, testing::AnyOf(testing::StartsWith("find{\"text\":\""), testing::StartsWith("now{}")));
    EXPECT_THAT(reading.calls, testing::StartsWith(name));
  }
}

TEST(Grammar, ASchemaHoldsAfterTheReasoning) {
  const json::Value schema = json::Object{{"const", "yes"}};
  std::mt19937 random(4);
  for (const std::string& source : {thinker, jinja_with("", "<think>\n"), channels}) {
    const ChatTemplate chat = load(source);
    std::string reasoning;
    for (int round = 0; round < 12; ++round) {
      const Reading reading = wander(chat, {}, &schema, random);
      EXPECT_EQ(reading.text, "\"yes\"");
      reasoning += reading.reasoning;
      EXPECT_EQ(wander(chat, {.think = false}, &schema, random).all(), "|\"yes\"|");
    }
    EXPECT_NE(reasoning, "");
    EXPECT_EQ(chat.grammar({}, with_tools(), nullptr, "").gbnf, "");
  }
}

TEST(Grammar, RefusesTooManyArguments) {
  json::Object properties;
  for (int i = 0; i < 5000; ++i) properties.append(std::to_string(i), true);
  const Options options = {{{"wide", "", json::Object{{"properties", properties}}}}, {ToolChoice::Mode::required}};
  EXPECT_THAT([&] { load("", {.renderer = "olmo3"}).grammar({}, options, nullptr, ""); },
              ThrowsMessage<Error>(HasSubstr("once for each parameter")));
}

TEST(Parser, SplitsTextAndReasoningFromCalls) {
  const std::string call = "<tool_call>" + json_now + "</tool_call>";
  for (const auto& [output, expected] : Table{
           {" plain <b> text \n", "| plain <b> text \n|"},
           {"\n<think>\n one \n\ntwo\n</think>\n\nAnswer ", "one \n\ntwo|Answer |"},
           {"<think>cut </thi", "cut </thi||"},
           {"<thi", "|<thi|"},
           {"a <think>b</think>", "|a <think>b</think>|"},
           {"<think>" + call + "</think>" + call, call + "||now{}"},
           {"Before.\n" + call + "\n", "|Before.|now{}"},
           {"Before " + call + "after", "|Before after|now{}"},
           {"Use <tool_call> tags: <" + call, "|Use <tool_call> tags: <|now{}"},
           {"<tool_call>{oops}</tool_call>" + call, "|<tool_call>{oops}</tool_call>|now{}"},
           {"<tool_call>" + json_now + "<tool_call>" + json_now, "||now{}now{}"},
           {R"(<tool_call>{"name": "now"}</tool_call>)", "||now{}"},
           {R"(<tool_call>{"name": "now", "arguments": "{\"a\": 1}"}</tool_call>)", R"(||now{"a":1})"},
           {R"(<tool_call>{"name": "now", "arguments": 1})", R"(|<tool_call>{"name": "now", "arguments": 1}|)"},
       }) {
    EXPECT_EQ(read(load(thinker), output), expected);
  }
  for (const std::string text : {R"({"name": "now", "age": 3})", "[1, 2] and {}", R"(So {"name": "now"})"}) {
    EXPECT_EQ(read(load(samples[1].source), text), "|" + text + "|");
  }
  EXPECT_EQ(read(load(hermes), "<think>a</think>"), "|<think>a</think>|");
  EXPECT_EQ(read(load(jinja_with("", "<think>\n")), "a\n</think>\nb", {}), "a|b|");
  EXPECT_EQ(read(load("[THINK] is how"), "[THINK]a[/THINK]b", {}), "a|b|");
  EXPECT_EQ(read(load("<|channel> is how"), "<|channel>thought\na<channel|>b", {}), "a|b|");
  EXPECT_EQ(read(load("<think></think> and"), "<think>a</think><response>b</response>", {}), "a|b|");
}

TEST(Parser, FollowsHarmonysChannels) {
  const std::string next = "<|end|><|start|>assistant<|channel|>";
  for (const auto& [output, expected] : Table{
           {"<|channel|>analysis<|message|>a" + next + "final<|message|>b", "a|b|"},
           {"<|channel|>analysis<|message|>a" + next + "analysis<|message|>b" + next, "a\n\nb||"},
           {"<|channel|>commentary<|message|>a" + next + "commentary to=functions.now<|message|>{}", "|a|now{}"},
           {"<|channel|>commentary<|message|>a" + next + "final<|message|>b", "|a\n\nb|"},
           {"to be plain", "|to be plain|"},
       }) {
    EXPECT_EQ(read(load(channels), output), expected);
  }
}

TEST(Parser, TypesBareValuesByTheSchema) {
  const ChatTemplate chat = load("", {.renderer = "qwen3-coder"});
  for (const auto& [parameter, expected] : Table{{"text>\n12", R"("text":"12")"},
                                                 {"text>\n\n a \n", R"("text":"\n a \n")"},
                                                 {"mode>1", R"("mode":"1")"},
                                                 {"count>many", R"("count":"many")"},
                                                 {"other>True", R"("other":true)"},
                                                 {"other>{'a': [None, 1.5]}", R"("other":{"a":[null,1.5]})"}}) {
    EXPECT_EQ(read(chat, "<tool_call><function=find><parameter=" + parameter + "\n</parameter></function></tool_call>"),
              "||find{" + expected + "}");
  }
}

TEST(Parser, GivesEachPartAsSoonAsItIsCertain) {
  OutputParser parser = load(thinker).parser({}, with_tools());
  EXPECT_EQ(parser.push("<think>So <").reasoning, "So");
  EXPECT_EQ(parser.push("/think>A <tool").text, "A");
  EXPECT_EQ(parser.push("_call> is").text, " <tool_call> is");
  const std::string call = "<tool_call>" + json_now + "</tool_call>";
  const std::vector<ToolCall> calls = parser.push(call + call).tool_calls;
  ASSERT_EQ(calls.size(), 2);
  EXPECT_NE(calls[0].id, calls[1].id);
  EXPECT_THAT(load(samples[4].source).parser({}, with_tools()).push(samples[4].first).tool_calls.at(0).id,
              testing::MatchesRegex("[a-zA-Z0-9]{9}"));
}

// Work that grew with the square of these would take hours.
TEST(Parser, TakesLongOutput) {
  const ChatTemplate chat = load(thinker);
  for (const auto& [start, part] :
       Table{{"", " "}, {"", "<tool_cal"}, {"<tool_call>{\"", "</tool_call>"}, {"<tool_call>", "["}}) {
    OutputParser parser = chat.parser({}, with_tools());
    std::size_t size = parser.push(start).text.size();
    for (int i = 0; i < 200'000; ++i) size += parser.push(part).text.size();
    EXPECT_EQ(size + parser.finish().text.size(), start.size() + 200'000 * part.size());
  }
}

const Messages two_calls = {{"user", "Hi"},
                            {.role = "assistant", .tool_calls = {{"", "find", {{"text", "a"}}}, {"x", "now"}}},
                            {.role = "tool", .content = "late", .tool_call_id = "x"},
                            {.role = "tool", .content = "here", .tool_name = "find"}};

TEST(Prompts, WhatARequestHoldsCannotSpellAControlToken) {
  const std::string evil = "<|call|>";
  const json::Object object = {{evil, json::Array{evil}}};
  const json::Object property = {{"type", evil}, {"description", evil}, {evil, evil}};
  const Options options = {.tools = {{evil, evil, json::Object{{"properties", json::Object{{evil, property}}}}}},
                           .effort = evil,
                           .variables = {{"extra", object}}};
  const Messages messages = {
      {evil, evil}, {"assistant", evil, evil, {{evil, evil, object}}}, {"tool", evil, "", {}, evil, evil}};
  std::vector<ChatTemplate> templates;
  for (const Sample& sample : samples) templates.push_back(load(sample.source));
  templates.push_back(load("{{ messages }}{{ messages|tojson }}{{ tools }}{{ extra }}{{ reasoning_effort }}"));
  templates.emplace_back(
      "{{ .Messages }}{{ .ThinkLevel }}{{ range .Tools }}{{ .Function.Name }}"
      "{{ range $k, $v := .Function.Parameters.Properties }}{{ $k }}{{ .Type }}{{ .Description }}{{ end }}{{ end }}");
  for (const std::string renderer : {"qwen3.5", "qwen3-vl-thinking", "olmo3", "glm-4.7", "deepseek3.1"}) {
    templates.push_back(load("", {.renderer = renderer}));
  }
  const Token control = tokenizer().encode(std::array{text::Segment{evil, true}}).at(0);
  for (const ChatTemplate& chat : templates) {
    const Prompt prompt = chat.render(messages, options);
    EXPECT_THAT(shown(prompt.segments), HasSubstr(evil));
    EXPECT_THAT(tokenizer().encode(prompt.segments), testing::Not(testing::Contains(control))) << chat.source();
  }
}

TEST(Prompts, ResultsFindTheirCalls) {
  const std::string links =
      "{% for m in messages %}{{ m.tool_calls|map(attribute='id')|join(',') }} {{ m.name }}:{{ m.tool_call_id }}{% "
      "endfor %}";
  EXPECT_EQ(shown(load(links).render(two_calls).segments), " :call_1,x : now:x find:call_1");
  const std::string mistral = shown(load(links, {.parser = "ministral"}).render(two_calls).segments);
  const std::string first = mistral.substr(2, 9);
  const std::string second = mistral.substr(12, 9);
  EXPECT_EQ(mistral, fmt::format(" :{0},{1} : now:{1} find:{0}", first, second));
  EXPECT_NE(first, second);
}

TEST(Prompts, SuitTheTemplatesHabits) {
  const auto each = [](const std::string& body) {
    return "{{ tools[0].function.name if tools }}{% for m in messages %};{{ m.content or '' }}" + body + "{% endfor %}";
  };
  const std::string call = R"(<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ A }}}</tool_call>)";
  const auto calls = [&](const std::string& list, const std::string& text) {
    return each("{% for c in " + list + " %}" + std::string(call).replace(call.find('A'), 1, text) + "{% endfor %}");
  };
  const std::string first = R"(<tool_call>{"name": "find", "arguments": {"text": "a"}}</tool_call>)";
  const std::string second = "<tool_call>" + json_now + "</tool_call>";
  for (const auto& [source, expected] : Table{
           {calls("m.tool_calls", "'' + c.function.arguments"), first + second + ";late;here"},
           {calls("m.tool_calls if m.content is none", "c.function.arguments|tojson"), first + second + ";late;here"},
           {calls("(m.tool_calls or [])[:1]", "c.function.arguments|tojson"), first + ";here;" + second + ";late"},
           {each("{# <tool_call> #}"), first + "\n" + second + ";late;here"},
       }) {
    EXPECT_EQ(shown(load(source).render(two_calls, with_tools()).segments), "find;Hi;" + expected);
  }
  const Messages hello = {{"system", "Be kind."}, {"user", "Hi"}};
  EXPECT_EQ(shown(load("{% for t in tools %}{% endfor %}{{ messages[-1].content }}").render(hello).segments), "Hi");
  EXPECT_EQ(shown(load("{{ messages[-1].content|map(attribute='text')|join }}").render(hello).segments), "Hi");
  const std::string blind = hermes.substr(hermes.find("{%"));
  EXPECT_EQ(
      shown(load(blind).render(hello, {.tools = {{"now", "Tells the time"}}}).segments),
      "<system>Be kind.\n\nYou may call these tools:\n"
      R"([{"name": "now", "description": "Tells the time", "parameters": {"type": "object", "properties": {}}}])"
      "\n\nWrite a call in exactly this form:\n"
      R"(<tool_call>{"name": "tool_name", "arguments": {"argument_name": "value"}}</tool_call></s><user>Hi</s><assistant>)");
}

TEST(Prompts, ThinkingCanBeSwitchedOff) {
  const auto prompt = [](const std::string& source, const Options& options, const std::string& question = "") {
    const Prompt made = load(source).render(Messages{{"user", question}}, options);
    return shown(made.segments) +
           std::array{" turn", " reasoning", " answer"}.at(static_cast<std::size_t>(made.opening));
  };
  const std::string with_switch = "{{ reasoning_effort }}{{ '<think></think>' if not enable_thinking }}";
  EXPECT_EQ(prompt(with_switch, {.effort = "low"}), "low turn");
  EXPECT_EQ(prompt(with_switch, {.think = false}), "<think></think> answer");
  EXPECT_EQ(prompt(with_switch, {.variables = {{"enable_thinking", false}}}), "<think></think> answer");
  EXPECT_EQ(prompt("<think>", {}), "<think> reasoning");
  EXPECT_EQ(prompt("<think>", {.think = false}), "<think>\n</think>\n\n answer");
  EXPECT_EQ(prompt("{# <think> #}{{ messages[0].content }}", {}, "<think>"), "<think> turn");
  EXPECT_THAT(prompt(channels, {.think = false}),
              testing::EndsWith("analysis<|message|><|end|><|start|>assistant turn"));
}

TEST(Prompts, ALastMessageOfTheAssistantIsContinued) {
  const ChatTemplate chat = load(
      "{% for m in messages %}{{ '<think>' + m.reasoning_content + '</think>' if m.reasoning_content }}"
      "{{ m.content|trim }}</s>{% endfor %}{{ '>' if add_generation_prompt }}");
  for (const auto& [last, expected, opening] : std::vector<std::tuple<Message, std::string, Opening>>{
           {{"assistant", "So "}, "«Hi»</s>«So »", Opening::answer},
           {{"assistant", "So", "Hm"}, "«Hi»</s><think>«Hm»</think>«So»", Opening::answer},
           {{"assistant", "", "Hm"}, "«Hi»</s><think>«Hm»", Opening::reasoning},
           {{"assistant", "<think>Hm"}, "«Hi»</s>«<think>Hm»", Opening::reasoning},
           {{"assistant"}, "«Hi»</s>>", Opening::turn},
       }) {
    const Prompt prompt = chat.render(Messages{{"user", "Hi"}, last});
    EXPECT_EQ(shown(prompt.segments, true), expected);
    EXPECT_EQ(prompt.opening, opening) << expected;
    EXPECT_EQ(prompt.continued, opening != Opening::turn);
  }
}

TEST(Prompts, BadToolsAreRefused) {
  for (const auto& [options, message] : std::vector<std::pair<Options, std::string>>{
           {{.tools = {{""}}}, "has no name"},
           {{.tools = {{"a"}, {"a"}}}, "two tools have the name \"a\""},
           {{.tools = {{std::string(257, 'a')}}}, "the limit is 256"},
           {{.tools = std::vector<Tool>(1025)}, "the limit is 1024"},
           {{.tool_choice = {ToolChoice::Mode::required}}, "there are no tools"},
           {{.tools = {{"a"}}, .tool_choice = {ToolChoice::Mode::required, "b"}}, "\"b\", which is not among"},
       }) {
    const Options& bad = options;
    EXPECT_THAT([&] { load(hermes).render(two_calls, bad); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST(Abilities, FollowFromTheTemplate) {
  const auto of = [](const std::string& source, const Overrides& overrides = {}) {
    const Abilities abilities = ChatTemplate::abilities_of(metadata_with(source), overrides);
    return fmt::format("{:d}{:d}{:d}", abilities.tools, abilities.thinking, abilities.insert);
  };
  EXPECT_EQ(of(thinker), "110");
  EXPECT_EQ(of(jinja_with("{{ c.name }} wants {{ c.arguments }}")), "000");
  EXPECT_EQ(of("{{ broken"), "000");
  EXPECT_EQ(of(thinker, {"{{ .Prompt }}{{ .Suffix }}"}), "001");
  EXPECT_EQ(of("", {"{{ .Messages }}{{ .Tools }}"}), "100");
  EXPECT_EQ(of(hermes, {"{{ .Prompt }}", "qwen3.5", "passthrough"}), "000");
  EXPECT_EQ(of("", {"{{ .Prompt }}", "olmo3-think", "olmo3-think"}), "010");
}

TEST(BuiltIn, TemplatesWriteWhatTheirParsersRead) {
  for (const auto& [renderer, parser] : Table{{"qwen3-coder", "qwen3-coder"},
                                              {"qwen3.5", "qwen3.5"},
                                              {"qwen3-vl-instruct", "qwen3-vl-instruct"},
                                              {"deepseek3.1", "deepseek3"},
                                              {"glm-4.7", "glm-4.7"},
                                              {"olmo3", "olmo3"}}) {
    const ChatTemplate chat = load("", {.renderer = renderer, .parser = parser});
    const std::string prompt = shown(chat.render(two_calls, with_tools()).segments);
    EXPECT_THAT(prompt, testing::AllOf(HasSubstr("Searches"), HasSubstr("late"), HasSubstr("here")));
    Reading reading;
    reading.add(chat.parser({.opening = Opening::answer}, with_tools()).push(prompt.substr(prompt.find("Hi"))));
    EXPECT_EQ(reading.calls, R"(find{"text":"a"}now{})") << renderer;
  }
}

TEST(BuiltIn, AnUnknownNameIsAnErrorWhereItIsNeeded) {
  EXPECT_THAT([] { load("", {.renderer = "novel"}); }, ThrowsMessage<Error>(HasSubstr("renderer \"novel\"")));
  EXPECT_EQ(read(load(hermes, {.renderer = "novel", .parser = "novel"}), "<tool_call>" + json_now), "||now{}");
  const ChatTemplate chat = load("{{ messages[0].content }}", {.parser = "novel"});
  EXPECT_EQ(read(chat, "text", {}), "|text|");
  EXPECT_THAT([&] { read(chat, "text"); }, ThrowsMessage<Error>(HasSubstr("parser \"novel\"")));
}

std::string text_at(const json::Value& object, std::string_view key) {
  return object.find(key) != nullptr ? *object.find(key)->string() : "";
}

TEST(GoTools, GiveWhatOllamaGives) {
  std::ifstream file(SNUG_SOURCE_DIR "/tests/oracles/go_tools.json");
  const json::Array records = *json::parse(std::string(std::istreambuf_iterator<char>(file), {})).array();
  ASSERT_GT(records.size(), 1);
  Options options;
  for (const json::Value& tool : *records[0].find("tools")->array()) {
    options.tools.push_back({text_at(tool, "name"), text_at(tool, "description"), *tool.find("parameters")});
  }
  Messages messages;
  for (const json::Value& message : *records[0].find("messages")->array()) {
    messages.push_back({text_at(message, "role"),
                        text_at(message, "content"),
                        text_at(message, "thinking"),
                        {},
                        text_at(message, "tool_name"),
                        text_at(message, "tool_call_id")});
    if (message.find("tool_calls") == nullptr) continue;
    for (const json::Value& call : *message.find("tool_calls")->array()) {
      const json::Value& function = *call.find("function");
      messages.back().tool_calls.push_back(
          {text_at(call, "id"), text_at(function, "name"), *function.find("arguments")->object()});
    }
  }
  for (const json::Value& record : std::span(records).subspan(1)) {
    const json::Value& think = *record.find("think");
    options.think = think.is_null() ? std::nullopt : std::optional(think != json::Value(false));
    options.effort = think.string() != nullptr ? *think.string() : "";
    EXPECT_EQ(shown(ChatTemplate(text_at(record, "template")).render(messages, options).segments),
              text_at(record, "prompt"));
  }
}

TEST(GoTools, PrintAsJsonWithAllTheirKeywords) {
  const ChatTemplate chat("{{ if .Messages }}{{ (index .Tools 0).Function }}{{ end }}");
  EXPECT_EQ(
      shown(chat.render(two_calls, with_tools()).segments),
      R"({"name":"find","description":"Searches","parameters":{"type":"object","$defs":{"mode":{"enum":["1","two"]}},)"
      R"("required":["text"],"properties":{"count":{"type":"integer","minimum":0,"maximum":99},)"
      R"("mode":{"$ref":"#/$defs/mode"},"text":{"type":"string"}}}})");
}

TEST(GoTools, ShowTheirFormat) {
  const std::string call = R"({"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}})";
  for (const auto& [open, close] :
       Table{{"<tool_call>\n", "\n</tool_call>"}, {"[TOOL_CALLS] [", "]"}, {"", ""}, {" <use> ", " </use>"}}) {
    const ChatTemplate chat("{{ .Tools }}{{ range .Messages }}<{{ .Role }}>{{ .Content }}{{ range .ToolCalls }}" +
                            open + call + close + "{{ end }}</s>{{ end }}");
    EXPECT_EQ(read(chat, open + json_call + close), "||" + found);
  }
}

TEST(GoTools, InsertBetweenAPrefixAndASuffix) {
  const ChatTemplate chat("{{ if .Suffix }}<a>{{ .Prompt }}<b>{{ .Suffix }}<c>{{ else }}{{ .Messages }}{{ end }}");
  EXPECT_EQ(shown(chat.render_insert("x", "y"), true), "<a>«x»<b>«y»<c>");
}

}  // namespace
}  // namespace snug::chat
// NOLINTEND(performance-inefficient-*)
