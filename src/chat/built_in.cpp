#include "chat/built_in.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"

namespace snug::chat {

std::string_view template_file(std::string_view file_name);

namespace {

struct Renderer {
  std::string_view name;
  std::string_view file;
  std::string_view settings;  // Jinja that goes before it
};

constexpr std::string_view reasons = "{% set tags = ['<think>', '</think>'] %}";

constexpr auto renderers = std::to_array<Renderer>({
    {"deepseek3.1", "deepseek.jinja"},
    {"glm-4.7", "glm.jinja"},
    {"olmo3", "olmo.jinja"},
    {"olmo3.1", "olmo.jinja"},
    {"olmo3-think", "olmo.jinja", reasons},
    {"olmo3-32b-think", "olmo.jinja", reasons},
    {"qwen3-coder", "qwen_xml.jinja"},
    {"qwen3-vl-instruct", "qwen_json.jinja"},
    {"qwen3-vl-thinking", "qwen_json.jinja", reasons},
    {"qwen3.5", "qwen_xml.jinja", reasons},
});

struct Parser {
  std::string_view name;
  std::string_view calls;
  std::string_view reasoning;
};

constexpr auto parsers = std::to_array<Parser>({
    {"cogito", "deepseek-v3", "think"},
    {"deepseek3", "deepseek-v3.1", "think"},
    {"functiongemma", "functiongemma"},
    {"gemma4", "gemma", "gemma"},
    {"gemma4-no-thinking", "gemma"},
    {"glm-4.7", "glm", "think"},
    {"glm-ocr", "glm"},
    {"harmony", "harmony", "harmony"},
    {"ministral", "mistral-args"},
    {"nemotron-3-nano", "qwen-xml", "think"},
    {"olmo3", "olmo"},
    {"olmo3-think", "", "think"},
    {"passthrough"},
    {"qwen3", "hermes"},
    {"qwen3-coder", "qwen-xml"},
    {"qwen3-thinking", "hermes", "think"},
    {"qwen3-vl-instruct", "hermes"},
    {"qwen3-vl-thinking", "hermes", "think"},
    {"qwen3.5", "qwen-xml", "think"},
});

}  // namespace

std::string built_in_template(std::string_view renderer) {
  const auto* found = std::ranges::find(renderers, renderer, &Renderer::name);
  if (found == renderers.end()) {
    fail(
        "the model names Ollama's renderer {:?}, which snug does not have, and its file holds no chat template. "
        "The known renderers are {}. Use a GGUF file that has a template, or give one with TEMPLATE in a Modelfile",
        renderer.substr(0, 80), comma_separated(renderers, &Renderer::name));
  }
  return std::string(found->settings).append(template_file(found->file));
}

bool apply_built_in_parser(std::string_view parser, Dialect& dialect) {
  const auto* found = std::ranges::find(parsers, parser, &Parser::name);
  if (found == parsers.end()) return false;
  if (found->name == "passthrough") dialect = {};
  if (!found->calls.empty()) dialect.calls = call_format(found->calls);
  if (!found->reasoning.empty()) dialect.reasoning = reasoning_format(found->reasoning);
  return true;
}

void refuse_parser(std::string_view parser) {
  fail(Failure::usage,
       "the model's tool calls need Ollama's parser {:?}, which snug does not have. The known parsers are {}",
       parser.substr(0, 80), comma_separated(parsers, &Parser::name));
}

}  // namespace snug::chat
