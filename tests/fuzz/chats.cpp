// Templates, and what a model writes in answer.
#include <random>

#include "base/error.h"
#include "chat/answer_grammar.h"
#include "chat/chat_template.h"
#include "chat/jinja/template.h"
#include "grammar/grammar.h"
#include "targets.h"
#include "text/unicode.h"

namespace snug::fuzz {
namespace {

namespace jinja = chat::jinja;

constexpr std::string_view users_marker = "<|forged|>";

jinja::Value jinja_value(const json::Value& value) {
  if (value.is_null()) return jinja::Value::none();
  if (value.boolean() != nullptr) return jinja::Value::boolean(*value.boolean());
  if (value.integer() != nullptr) return jinja::Value::integer(*value.integer());
  if (value.real() != nullptr) return jinja::Value::real(*value.real());
  if (value.string() != nullptr) return jinja::Value::string(*value.string(), false);
  if (value.array() != nullptr) {
    jinja::List list;
    for (const json::Value& item : *value.array()) list.push_back(jinja_value(item));
    return list;
  }
  jinja::Dict dict;
  for (const auto& [key, member] : *value.object()) dict.set(key, jinja_value(member));
  return dict;
}

std::vector<chat::Tool> tools_with(json::Value parameters) {
  return {{"get_weather", "Rain & shine", std::move(parameters)}, {"clock", "", nullptr}};
}

const json::Value& weather_parameters() {
  static const json::Value schema = json::parse(R"({"type": "object", "required": ["city"], "properties": {
      "city": {"type": "string"}, "days": {"type": ["integer", "null"]}, "hours": {"type": "array"}}})");
  return schema;
}

gguf::Metadata chat_vocabulary() {
  gguf::Metadata metadata;
  metadata.set("tokenizer.ggml.model", "llama");
  metadata.set("tokenizer.ggml.tokens",
               std::vector<std::string>{"<unk>", "<s>", "</s>", "<|user|>", "<tool_call>", "a"});
  metadata.set("tokenizer.ggml.token_type", std::vector<std::int32_t>{2, 3, 3, 3, 3, 1});
  return metadata;
}

const text::Tokenizer& chat_tokenizer() {
  static const text::Tokenizer tokenizer(chat_vocabulary());
  return tokenizer;
}

void converse(const chat::ChatTemplate& layout, std::string_view source) {
  std::vector<chat::Message> messages = {{"system", "Be brief."}, {"user", fmt::format("Is it {} wet?", users_marker)}};
  chat::Options options;
  if (layout.abilities().tools) {
    options.tools = tools_with(weather_parameters());
    options.tool_choice.mode = chat::ToolChoice::Mode::required;
    messages.push_back({"assistant", "", "Hm.", {{"call12345", "get_weather", {{"city", "Oslo"}, {"days", 2}}}}});
    messages.push_back({.role = "tool", .content = "Wet", .tool_call_id = "call12345"});
  }
  if (source.size() % 2 == 0) messages.push_back({"assistant", "It is"});
  if (layout.abilities().insert) layout.render_insert("a", "b");
  const chat::Prompt prompt = layout.render(messages, options);
  for (const text::Segment& segment : prompt.segments) {
    const bool is_forged = segment.trusted && segment.text.find(users_marker) != std::string::npos;
    require(!is_forged || source.find("forged") != std::string_view::npos, "a user's text is never trusted");
  }
  layout.parser(prompt, options).push(source);
  layout.grammar(prompt, options, nullptr, "");
}

// As one text, without the ids, which are random.
std::string parse_in_pieces(chat::OutputParser parser, std::string_view output, std::size_t longest) {
  std::mt19937 random(seed_of(output));
  std::string reasoning;
  std::string text;
  std::string calls;
  const auto take = [&](const chat::Parsed& parsed) {
    reasoning += parsed.reasoning;
    text += parsed.text;
    for (const chat::ToolCall& call : parsed.tool_calls) calls += call.name + json::dump(call.arguments);
  };
  while (!output.empty()) {
    std::size_t size = 0;
    const std::size_t wanted = longest >= output.size() ? output.size() : 1 + random() % longest;
    while (size < wanted) size += text::first_character(output.substr(size)).size;
    take(parser.push(output.substr(0, size)));
    output.remove_prefix(size);
  }
  take(parser.finish());
  return fmt::format("reasoning: {}\ntext: {}\ncalls: {}\n", reasoning, text, calls);
}

}  // namespace

void read_jinja(std::string_view input) {
  static const jinja::Value context = jinja_value(json::parse(R"({
      "texts": ["", " \t a,b \r\n", "Stra\u00dfe \u0130 \u03a3 \ud83d\ude00 <a&b> \"'\\ \u0000 %s {} 42"],
      "values": [null, true, 0, -7, 2.5, 1e16, "", "a", [], [1, [2]], {}, {"k": null}],
      "people": [{"name": "bo", "age": 30}, {"name": "Cy", "age": 4, "pet": {"kind": "cat"}}],
      "messages": [{"role": "system", "content": "a"}, {"role": "user", "content": [{"type": "text", "text": "b"}]}]})"));
  jinja::Template(input).render(context.dict(), {}, {.steps = 50'000, .memory_bytes = MiB, .output_bytes = 64 * KiB});
}

void read_chat_template(std::string_view input) {
  gguf::Metadata metadata = chat_vocabulary();
  metadata.set("tokenizer.chat_template", input);
  converse(chat::ChatTemplate(metadata, chat_tokenizer()), input);
}

void read_go_template(std::string_view input) { converse(chat::ChatTemplate(input, chat_tokenizer()), input); }

void read_tool_calls(std::string_view input) {
  const std::vector<std::string_view> parts = parts_of(input, 3);
  const auto choice = [&](std::size_t index, std::size_t count) {
    return index < parts[0].size() ? static_cast<unsigned char>(parts[0][index]) % count : 0;
  };
  chat::Dialect dialect{.calls = chat::call_formats()[choice(0, chat::call_formats().size())],
                        .reasoning = chat::reasoning_formats()[choice(1, chat::reasoning_formats().size())]};
  if (dialect.has_channels() != (dialect.calls->syntax == chat::Syntax::harmony)) dialect.reasoning.reset();
  if (dialect.calls->syntax == chat::Syntax::harmony) dialect.reasoning = chat::reasoning_format("harmony");
  const auto opening = dialect.reasoning ? static_cast<chat::Opening>(choice(2, 3)) : chat::Opening::turn;
  const bool one_call = choice(3, 2) == 1;
  const std::vector<chat::Tool> tools = tools_with(parts[2].empty() ? weather_parameters() : json::parse(parts[2]));
  const std::string_view output = parts[1].substr(0, text::valid_prefix_size(parts[1]));

  const std::string whole = parse_in_pieces({dialect, opening, tools, one_call}, output, output.size());
  const std::string cut = parse_in_pieces({dialect, opening, tools, one_call}, output, 3);
  require(whole == cut, "where an output is cut changes nothing", whole + cut);
  require(text::valid_prefix_size(whole) == whole.size(), "UTF-8 stays UTF-8", whole);
  if (!parts[2].empty()) grammar::parse(chat::answer_grammar(dialect, {.opening = opening, .tools = tools}).gbnf);
}

}  // namespace snug::fuzz
