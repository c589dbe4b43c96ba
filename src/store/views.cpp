#include "store/views.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

namespace snug::store {

json::Object to_json(const Details& details) {
  return {{"family", details.family},
          {"parameter_size", details.parameter_size},
          {"quantization_level", details.quantization}};
}

json::Object to_json(const Entry& entry) {
  const std::tm modified = fmt::gmtime(std::chrono::system_clock::to_time_t(entry.modified));
  return {{"name", entry.name},
          {"digest", entry.digest},
          {"size", entry.size},
          {"modified_at", fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", modified)},
          {"details", to_json(entry.details)}};
}

json::Array to_json(const std::vector<Message>& messages) {
  json::Array list;
  for (const auto& [role, content] : messages) list.emplace_back(json::Object{{"role", role}, {"content", content}});
  return list;
}

std::string template_text(const Description& model) {
  return model.definition.uses_go_template() ? *model.definition.go_template : model.jinja_template;
}

std::string parameters_text(const Definition& definition) {
  std::string text;
  for (const Parameter& parameter : definition.parameters) {
    text += fmt::format("{}{:30} {}", text.empty() ? "" : "\n", parameter.name, shown_value(parameter));
  }
  return text;
}

std::string license_text(const Definition& definition) {
  return fmt::format("{}", fmt::join(definition.licenses, "\n"));
}

std::string shown_value(const Parameter& parameter) {
  return parameter.name == "stop" ? fmt::format("{:?}", parameter.value) : parameter.value;
}

}  // namespace snug::store
