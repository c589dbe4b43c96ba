// What a name in the store adds to its weights: all that a Modelfile can say but FROM.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace snug::store {

struct Parameter {
  std::string name;   // Ollama's: "num_ctx"
  std::string value;  // a list, such as `stop`, is one parameter for each item

  bool operator==(const Parameter&) const = default;
};

struct Message {
  std::string role;
  std::string content;

  bool operator==(const Message&) const = default;
};

struct Definition {
  std::optional<std::string> go_template;
  std::optional<std::string> system;
  std::vector<Parameter> parameters;
  std::vector<Message> messages;
  std::vector<std::string> licenses;

  // These mean something only to Ollama: code of its own that takes the template's place, and its oldest fit version.
  std::string renderer;
  std::string parser;
  std::string required_version;

  // Beside a renderer, a template is only a placeholder.
  bool uses_go_template() const { return go_template && !go_template->empty() && renderer.empty(); }

  bool operator==(const Definition&) const = default;
};

}  // namespace snug::store
