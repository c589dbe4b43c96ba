#include "store/modelfile.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace snug::store {
namespace {

constexpr std::string_view triple_quotes = R"(""")";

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
  const bool bare = !text.empty() && trimmed(text) == text && text.front() != '"' && text.find('\n') == text.npos;
  return bare ? std::string(text) : fmt::format("{0}{1}{0}", triple_quotes, text);
}

}  // namespace

std::string format_modelfile(const Description& model) {
  std::string lines;
  bool expressible = true;
  const auto add = [&](std::string_view instruction, std::string_view value) {
    expressible = expressible && can_quote(value);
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
  for (const std::string& license : definition.licenses) add("LICENSE", license);
  for (const auto& [role, content] : definition.messages) add("MESSAGE " + role, content);
  if (!expressible) {
    return fmt::format("# This model has a text that a Modelfile cannot quote, so all is inherited.\nFROM {}\n",
                       model.name);
  }
  return fmt::format("# To build on this model by its name, replace FROM with:\n# FROM {}\n\n{}", model.name, lines);
}

}  // namespace snug::store
