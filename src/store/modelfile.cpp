#include "store/modelfile.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "store/parameters.h"
#include "store/text.h"

namespace snug::store {
namespace {

constexpr std::size_t max_instructions = 10'000;
constexpr std::string_view no_break_space = "\xc2\xa0";
constexpr std::string_view triple_quotes = R"(""")";

// Text that is pasted from a web page has no-break spaces.
std::size_t blank_size(std::string_view text) {
  if (text.starts_with(no_break_space)) return no_break_space.size();
  return text.starts_with(' ') || text.starts_with('\t') ? 1 : 0;
}

// Where the first line ends that ends with `quotes`, blanks aside.
std::size_t closing(std::string_view text, std::string_view quotes) {
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    if (trimmed(text.substr(start, end - start)).ends_with(quotes)) return end;
    start = end + 1;
  }
  return std::string_view::npos;
}

// The format has no escapes, so it cannot hold a text in which a line other than the last ends with three quotes.
bool can_quote(std::string_view text) { return closing(text, triple_quotes) >= text.size(); }

std::string quote(std::string_view text) {
  const bool bare = !text.empty() && trimmed(text) == text && text.front() != '"' && blank_size(text) == 0 &&
                    text.find('\n') == text.npos;
  return bare ? std::string(text) : fmt::format("{0}{1}{0}", triple_quotes, text);
}

bool is_role(std::string_view role) { return role == "system" || role == "user" || role == "assistant"; }

bool can_set(const Parameter& parameter) {
  try {
    checked_parameter(parameter.name, parameter.value);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string as_plain_text(std::string_view text) { return with_plain_line_ends(without_byte_order_mark(text)); }

void skip_blanks(std::string_view& text) {
  while (const std::size_t size = blank_size(text)) text.remove_prefix(size);
}

std::string_view take(std::string_view& text, std::size_t size) {
  const std::string_view taken = text.substr(0, size);
  text.remove_prefix(taken.size());
  return taken;
}

std::string_view take_word(std::string_view& text) {
  skip_blanks(text);
  std::size_t size = 0;
  while (size < text.size() && text[size] != '\n' && blank_size(text.substr(size)) == 0) ++size;
  return take(text, size);
}

// The rest of the line, or all from a quote to the next that ends a line.
std::string take_value(std::string_view& text, std::string_view instruction) {
  skip_blanks(text);
  if (!text.starts_with('"')) {
    const std::string_view line = trimmed(take(text, text.find('\n')));
    if (line.empty()) fail("{} needs a value", printable(instruction));
    return std::string(line);
  }
  const std::string_view quotes = take(text, text.starts_with(triple_quotes) ? triple_quotes.size() : 1);
  const std::size_t end = closing(text, quotes);
  if (end == std::string_view::npos) fail("the {} is never closed at the end of a line", quotes);
  const std::string_view quoted = take(text, end);
  return std::string(quoted.substr(0, quoted.rfind(quotes)));
}

void read_instruction(std::string_view& text, Modelfile& modelfile) {
  const std::string_view written = take_word(text);
  const std::string instruction = lower_case(written);
  const auto value = [&] { return take_value(text, written); };
  Definition& definition = modelfile.definition;
  if (instruction == "from") {
    modelfile.from.push_back(value());
  } else if (instruction == "template") {
    definition.go_template = value();
  } else if (instruction == "system") {
    definition.system = value();
  } else if (instruction == "license") {
    definition.licenses.push_back(value());
  } else if (instruction == "renderer") {
    definition.renderer = value();
  } else if (instruction == "parser") {
    definition.parser = value();
  } else if (instruction == "requires") {
    definition.required_version = value();
  } else if (instruction == "parameter") {
    const std::string_view name = take_word(text);
    if (name.find('=') != std::string_view::npos) fail("write PARAMETER NAME VALUE, without '='");
    definition.parameters.push_back(checked_parameter(name, value()));
  } else if (instruction == "message") {
    const std::string role = checked_role(take_word(text));
    definition.messages.push_back({role, value()});
  } else if (instruction == "adapter") {
    modelfile.adapters.push_back(value());
  } else {
    fail("there is no instruction '{}'", printable(written));
  }
}

}  // namespace

std::string checked_role(std::string_view role) {
  std::string lower = lower_case(role);
  if (!is_role(lower)) fail("a message's role is system, user or assistant, not '{}'", printable(lower));
  return lower;
}

Modelfile parse_modelfile(std::string_view text) {
  const std::string plain = as_plain_text(text);
  Modelfile modelfile;
  std::size_t instructions = 0;
  for (std::string_view rest = plain; !rest.empty(); take(rest, 1)) {
    skip_blanks(rest);
    if (rest.starts_with('#')) take(rest, rest.find('\n'));
    if (rest.empty() || rest.starts_with('\n')) continue;
    const char* start = rest.data();
    try {
      if (++instructions > max_instructions) fail("there are more than {} instructions", max_instructions);
      read_instruction(rest, modelfile);
    } catch (const Error& error) {
      fail("line {}: {}", std::count(plain.data(), start, '\n') + 1, error.what());
    }
  }
  if (modelfile.from.empty()) fail("there is no FROM");
  return modelfile;
}

std::string format_modelfile(const Description& model) {
  std::string lines;
  bool expressible = true;
  const auto add = [&](std::string_view instruction, std::string_view value) {
    // A carriage return is read back as a line's end, which changes a prompt.
    expressible = expressible && can_quote(value) && value.find('\r') == value.npos;
    lines += fmt::format("{} {}\n", instruction, quote(value));
  };
  const Definition& definition = model.definition;
  for (const auto& path : model.files) add("FROM", std::filesystem::absolute(path).string());
  for (const auto& path : model.projectors) add("FROM", std::filesystem::absolute(path).string());
  for (const auto& path : model.adapters) add("ADAPTER", std::filesystem::absolute(path).string());
  if (definition.go_template) add("TEMPLATE", *definition.go_template);
  if (definition.system) add("SYSTEM", *definition.system);
  if (!definition.renderer.empty()) add("RENDERER", definition.renderer);
  if (!definition.parser.empty()) add("PARSER", definition.parser);
  if (!definition.required_version.empty()) add("REQUIRES", definition.required_version);
  for (const auto& [name, value] : definition.parameters) add("PARAMETER " + name, value);
  for (const std::string& license : definition.licenses) add("LICENSE", as_plain_text(license));
  for (const auto& [role, content] : definition.messages) add("MESSAGE " + role, content);
  if (!expressible || !std::ranges::all_of(definition.parameters, can_set) ||
      !std::ranges::all_of(definition.messages, is_role, &Message::role)) {
    return fmt::format("# This model has something that a Modelfile cannot say, so all is inherited.\nFROM {}\n",
                       model.name);
  }
  return fmt::format("# To build on this model by its name, replace FROM with:\n# FROM {}\n\n{}", model.name, lines);
}

}  // namespace snug::store
