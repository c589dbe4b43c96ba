#include "cli/json_output.h"

#include <fmt/format.h>

#include "cli/conversation.h"
#include "cli/perplexity.h"
#include "plan/plan_json.h"
#include "store/views.h"

namespace snug::cli {
namespace {

std::string line(json::Object object) { return json::dump(std::move(object)) + "\n"; }

}  // namespace

std::string json_line(const plan::Plan& plan, std::span<const plan::Alternative> alternatives) {
  return line(plan::to_json(plan, alternatives));
}

std::string json_line(const plan::Refusal& refusal) { return line(plan::to_json(refusal)); }

std::string json_line(const Answer& answer) {
  return line({{"text", answer.text},
               {"tokens", json::array_of(answer.tokens)},
               {"prompt_tokens", answer.prompt_tokens},
               {"done_reason", answer.ending == Ending::stop ? "stop" : "length"}});
}

std::string json_line(const Perplexity& result) {
  return line({{"perplexity", result.value},
               {"error", result.error},
               {"context", result.plan.context},
               {"chunks", result.chunks},
               {"scored_tokens", result.scored_tokens},
               {"peak_bytes", result.peak_bytes},
               {"planned_bytes", result.plan.devices.front().total()}});
}

std::string json_line(const store::Listing& listing) {
  json::Array models;
  for (const store::Entry& entry : listing.entries) models.emplace_back(store::to_json(entry));
  return line({{"models", models}});
}

std::string json_line(const store::Description& model) {
  const store::Definition& definition = model.definition;
  json::Array files;
  for (const auto& file : model.files) files.emplace_back(std::filesystem::absolute(file).string());
  return line({{"name", model.name},
               {"files", files},
               {"details", store::to_json(model.details)},
               {"context_length", model.context_length},
               {"embedding_length", model.embedding_length},
               {"template", definition.go_template.value_or("")},
               {"jinja_template", model.jinja_template},
               {"system", definition.system.value_or("")},
               {"parameters", json::parse(store::parameters_json(definition.parameters))},
               {"messages", store::to_json(definition.messages)},
               {"licenses", json::array_of(definition.licenses)}});
}

// There may be millions, and a JSON value for each would take four times the memory.
std::string json_line(std::span<const Token> tokens) { return fmt::format("[{}]\n", fmt::join(tokens, ",")); }

}  // namespace snug::cli
