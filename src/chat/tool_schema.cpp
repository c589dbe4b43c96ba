#include "chat/tool_schema.h"

#include <fmt/core.h>

#include <algorithm>

namespace snug::chat {
namespace {

void collect_types(const json::Value& schema, std::vector<std::string_view>& types) {
  const auto each = [&](std::string_view key, auto visit) {
    const json::Value* found = schema.find(key);
    if (found != nullptr && found->array() != nullptr) std::ranges::for_each(*found->array(), visit);
    if (found != nullptr && found->array() == nullptr) visit(*found);
  };
  each("type", [&](const json::Value& name) {
    if (name.string() != nullptr) types.emplace_back(*name.string());
  });
  for (const std::string_view key : {"enum", "const"}) {
    each(key, [&](const json::Value& value) { types.push_back(type_of(value)); });
  }
}

}  // namespace

json::Object definition_of(const Tool& tool) {
  json::Object parameters = tool.parameters.object() != nullptr ? *tool.parameters.object() : json::Object();
  if (parameters.find("type") == nullptr) parameters.append("type", "object");
  if (parameters.find("properties") == nullptr) parameters.append("properties", json::Object());
  return {
      {"type", "function"},
      {"function", json::Object{{"name", tool.name}, {"description", tool.description}, {"parameters", parameters}}}};
}

const json::Value& resolved(const json::Value& schema, const Tool& tool) {
  const json::Value* reference = schema.find("$ref");
  if (reference == nullptr || reference->string() == nullptr) return schema;
  const std::string_view path = *reference->string();
  for (const std::string_view key : {"$defs", "definitions"}) {
    const std::string start = fmt::format("#/{}/", key);
    const json::Value* definitions = tool.parameters.find(key);
    if (definitions == nullptr || !path.starts_with(start)) continue;
    if (const json::Value* found = definitions->find(path.substr(start.size()))) return *found;
  }
  return schema;
}

std::vector<std::string_view> types_of(const json::Value& schema, const Tool& tool) {
  std::vector<std::string_view> types;
  const json::Value& whole = resolved(schema, tool);
  collect_types(whole, types);
  for (const std::string_view key : {"anyOf", "oneOf", "allOf"}) {
    const json::Value* parts = whole.find(key);
    if (parts == nullptr || parts->array() == nullptr) continue;
    for (const json::Value& part : *parts->array()) collect_types(resolved(part, tool), types);
  }
  std::ranges::sort(types);
  types.erase(std::unique(types.begin(), types.end()), types.end());
  return types;
}

std::string_view type_of(const json::Value& value) {
  if (value.is_null()) return "null";
  if (value.boolean() != nullptr) return "boolean";
  if (value.string() != nullptr) return "string";
  if (value.array() != nullptr) return "array";
  return value.object() != nullptr ? "object" : "number";
}

}  // namespace snug::chat
