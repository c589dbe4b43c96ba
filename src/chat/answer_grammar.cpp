#include "chat/answer_grammar.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "chat/tool_schema.h"

namespace snug::chat {
namespace {

using grammar::literal;

constexpr std::size_t max_argument_bytes = std::size_t{64} << 20;  // each argument may need all the definitions
constexpr std::string_view gap = R"([ \n]{0,3})";

std::string any_of(const std::vector<std::string>& choices) { return fmt::format("({})", fmt::join(choices, " | ")); }

// Arguments are an object, whether or not the schema says so.
json::Value arguments_schema(const Tool& tool) {
  if (tool.parameters.object() == nullptr) return json::Object{{"const", json::Object()}};
  json::Object schema = *tool.parameters.object();
  if (schema.find("$ref") == nullptr) schema.set("type", "object");
  return schema;
}

// A property's schema, with the definitions that it may refer to.
json::Value standing_alone(const json::Value& property, const json::Value& parameters) {
  if (property.object() == nullptr || json::dump(property).find("\"$ref\"") == std::string::npos) return property;
  json::Object schema = *property.object();
  for (const std::string_view key : {"$defs", "definitions"}) {
    if (const json::Value* definitions = parameters.find(key)) schema.set(key, *definitions);
  }
  return schema;
}

class Writer {
 public:
  Writer(const Dialect& dialect, const Demand& demand) : dialect_(dialect), demand_(demand) {}

  grammar::Converted write() {
    std::vector<std::string> endings;
    if (demand_.schema != nullptr) endings.push_back(final_header() + builder_.schema(*demand_.schema));
    if (!demand_.gbnf.empty()) endings.push_back(final_header() + builder_.embed(demand_.gbnf));
    if (!demand_.tools.empty()) endings.push_back(calls());
    const std::string root = (demand_.leading_space ? "\" \"? " : "") + reasoning() + any_of(endings);
    return {builder_.finish(root), builder_.warnings()};
  }

 private:
  // These return terms that end with a space. A marker's control tokens are named, and its line breaks optional.
  std::string marker(std::string_view text) const {
    std::string terms;
    std::string plain;
    const auto add = [&](const std::string& term) {
      if (!plain.empty()) terms += literal(std::exchange(plain, {})) + ' ';
      terms += term;
    };
    while (!text.empty()) {
      const auto control =
          std::ranges::find_if(dialect_.controls, [&](const auto& entry) { return text.starts_with(entry.first); });
      if (control != dialect_.controls.end()) {
        add(grammar::token(control->second) + ' ');
        text.remove_prefix(control->first.size());
        continue;
      }
      text.front() == '\n' ? add(R"("\n"? )") : plain.push_back(text.front());
      text.remove_prefix(1);
    }
    add("");
    return terms;
  }

  std::string text_through(std::string_view end) {
    const std::string bare(trimmed(end));
    if (dialect_.controls.contains(bare)) return builder_.text_without(std::array{bare}) + ' ' + marker(end);
    return builder_.text_through(bare) + ' ' + marker(end.ends_with('\n') ? "\n" : "");
  }

  std::string reasoning() {
    if (!dialect_.reasoning || demand_.opening == Opening::answer) return "";
    if (demand_.opening == Opening::turn && !demand_.may_reason) return "";
    std::string rest = text_through(dialect_.reasoning->close) +
                       (dialect_.has_channels() ? marker(harmony::next_message) : fmt::format("{} ", gap));
    if (demand_.opening == Opening::reasoning) return rest;
    return fmt::format("({}{}{})? ", dialect_.has_channels() ? "" : marker("\n"), marker(dialect_.reasoning->open),
                       rest);
  }

  std::string json_body() const {
    return fmt::format("(\" \" ({})? \"json\")? {}", marker(harmony::constrain), marker(harmony::body));
  }

  std::string final_header() const {
    if (!dialect_.has_channels() || demand_.opening == Opening::answer) return "";
    return marker(harmony::channel) + "\"final\" " + json_body();
  }

  std::string calls() {
    const CallFormat& format = *dialect_.calls;
    std::vector<std::string> choices;
    choices.reserve(demand_.tools.size());
    for (const Tool& tool : demand_.tools) choices.push_back(call_of(tool));
    const std::string call = builder_.rule("call", any_of(choices));
    const auto repeated = [&](const std::string& item, const std::string& separator) {
      return demand_.one_call ? item : fmt::format("{0} ({1} {0})*", item, separator);
    };
    if (format.syntax == Syntax::harmony) {
      const bool in_message = demand_.opening == Opening::answer;
      return (in_message ? marker(harmony::end) + marker(harmony::next_message) : "") + marker(harmony::channel) + call;
    }
    const bool is_json = format.syntax == Syntax::json;
    std::string content = call;
    if (format.listed && is_json) {
      content = fmt::format(R"("[" {0} {1} {0} "]")", gap, repeated(call, fmt::format("\",\" {}", gap)));
    } else if (format.listed) {
      content = repeated(call, format.syntax == Syntax::python ? literal("\n") : marker("\n"));
    }
    const std::string_view padding = is_json && !format.open.empty() ? gap : "";
    const std::string open = format.open.empty() && !format.other_open.empty()
                                 ? fmt::format("({})?", marker(format.other_open))
                                 : marker(format.open);
    const std::string close = format.close.empty() ? "" : fmt::format("{} {}", padding, marker(format.close));
    const std::string block = builder_.rule("calls", fmt::format("{} {} {} {}", open, padding, content, close));
    return format.listed ? block : repeated(block, marker("\n"));
  }

  std::string call_of(const Tool& tool) {
    const CallFormat& format = *dialect_.calls;
    if (format.syntax == Syntax::json) {
      return fmt::format(R"("{{" {0} "\"name\":" " "? {1} "," {0} {2} " "? {3} {0} "}}")", builder_.space(),
                         literal(json::dump(tool.name)), literal(json::dump(format.arguments_key) + ':'),
                         builder_.schema(arguments_schema(tool)));
    }
    if (format.syntax == Syntax::harmony) {
      return literal("commentary to=functions." + tool.name) + ' ' + json_body() +
             builder_.schema(arguments_schema(tool));
    }
    const std::string arguments =
        format.syntax == Syntax::named ? builder_.schema(arguments_schema(tool)) : arguments_one_by_one(tool);
    return marker(format.before) + literal(tool.name) + ' ' + marker(format.between) + arguments + ' ' +
           marker(format.after);
  }

  // The required ones come first, and the others in any order.
  std::string arguments_one_by_one(const Tool& tool) {
    const CallFormat& format = *dialect_.calls;
    const json::Value* properties = tool.parameters.find("properties");
    if (properties == nullptr || properties->object() == nullptr) return "";
    argument_bytes_ += properties->object()->size() * json::dump(tool.parameters).size();
    if (argument_bytes_ > max_argument_bytes) {
      fail(Failure::usage, "the tools' schemas, counted once for each parameter, have over {} bytes",
           max_argument_bytes);
    }
    std::set<std::string_view> required_keys;
    if (const json::Value* keys = tool.parameters.find("required"); keys != nullptr && keys->array() != nullptr) {
      for (const json::Value& key : *keys->array()) {
        if (key.string() != nullptr) required_keys.insert(*key.string());
      }
    }
    std::vector<std::string> required;
    std::vector<std::string> optional;
    for (const auto& [key, schema] : *properties->object()) {
      (required_keys.contains(key) ? required : optional)
          .push_back(marker(format.key_open) + literal(key) + ' ' + marker(format.key_close) + value_of(schema, tool));
    }
    const std::string_view comma = format.syntax == Syntax::tags ? " " : R"( "," " "? )";
    std::string terms = fmt::format("{}", fmt::join(required, comma));
    if (optional.empty()) return terms;
    const std::string other = builder_.rule("optional", any_of(optional));
    const std::string others = fmt::format("({}{}){{0,{}}}", comma, other, optional.size());
    return required.empty() ? fmt::format("({} {})?", other, others) : terms + ' ' + others;
  }

  std::string value_of(const json::Value& property, const Tool& tool) {
    const CallFormat& format = *dialect_.calls;
    const auto as_json = [&] { return builder_.schema(standing_alone(property, tool.parameters)) + ' '; };
    if (format.syntax == Syntax::python) return as_json();
    const json::Value& schema = resolved(property, tool);
    const std::vector<std::string_view> types = types_of(schema, tool);
    const auto allows = [&](std::string_view type) { return std::ranges::count(types, type) > 0; };
    if (allows("string") && (types.size() == 1 || format.syntax == Syntax::tags)) return bare_string(schema, tool);
    if (format.syntax == Syntax::tags) {
      return types.empty() ? bare_string(schema, tool)
                           : marker(format.value_open) + as_json() + marker(format.value_close);
    }
    if (!types.empty() && !allows("string") && !allows("array") && !allows("object")) return as_json();
    builder_.warn(fmt::format(
        "in this model's format, the lists and objects of the tool {:?} are not held to their schemas", tool.name));
    return any_gemma_value();
  }

  std::string bare_string(const json::Value& schema, const Tool& tool) {
    const CallFormat& format = *dialect_.calls;
    std::vector<std::string> choices;
    const auto allow = [&](const json::Value& value) {
      choices.push_back(literal(value.string() != nullptr ? *value.string() : json::dump(value)));
    };
    if (const json::Value* values = schema.find("enum"); values != nullptr && values->array() != nullptr) {
      std::ranges::for_each(*values->array(), allow);
    }
    if (const json::Value* only = schema.find("const")) allow(*only);
    if (!choices.empty()) return marker(format.value_open) + any_of(choices) + ' ' + marker(format.value_close);
    for (const std::string_view key : {"pattern", "format", "minLength", "maxLength"}) {
      if (schema.find(key) == nullptr) continue;
      builder_.warn(fmt::format("in this model's format, \"{}\" is not enforced for the tool {:?}", key, tool.name));
    }
    return marker(trimmed(format.value_open)) + text_through(format.value_close);
  }

  std::string any_gemma_value() {
    if (!gemma_value_.empty()) return gemma_value_;
    gemma_value_ = builder_.declare("value");
    const std::string scalar = builder_.schema(json::Object{{"type", json::Array{"number", "boolean", "null"}}});
    const std::string text = marker(dialect_.calls->value_open) + text_through(dialect_.calls->value_close);
    builder_.define(gemma_value_,
                    fmt::format(R"({1} | {2} | "[" ({0} ("," {0})*)? "]" | "{{" ({3} {0} ("," {3} {0})*)? "}}")",
                                gemma_value_, scalar, text, R"([a-zA-Z0-9_-]+ ":")"));
    return gemma_value_;
  }

  const Dialect& dialect_;
  const Demand& demand_;
  grammar::Builder builder_;
  std::string gemma_value_;
  std::size_t argument_bytes_ = 0;
};

}  // namespace

grammar::Converted answer_grammar(const Dialect& dialect, const Demand& demand) {
  return Writer(dialect, demand).write();
}

}  // namespace snug::chat
