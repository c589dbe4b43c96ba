#include "chat/go/tools.h"

#include <algorithm>
#include <map>

#include "chat/go/functions.h"

namespace snug::chat::go {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;
using Convert = Value (*)(const json::Value&);

const json::Value& member(const json::Value& object, std::string_view key) {
  static const json::Value absent;
  const json::Value* found = object.find(key);
  return found != nullptr ? *found : absent;
}

Value map_of(const json::Object& object, Convert convert) {
  std::map<std::string_view, const json::Value*> sorted;
  for (const auto& [key, value] : object) sorted[key] = &value;
  List entries;
  for (const auto& [key, value] : sorted) entries.insert(entries.end(), {Value::string(key, false), convert(*value)});
  return {std::move(entries), map_type};
}

Value list_of(const json::Value& array, Convert convert, jinja::Type type = array_type) {
  List items;
  if (array.array() != nullptr) std::ranges::transform(*array.array(), std::back_inserter(items), convert);
  return {std::move(items), type};
}

Value any(const json::Value& value) {
  if (value.boolean() != nullptr) return Value::boolean(*value.boolean());
  if (value.integer() != nullptr) return Value::integer(*value.integer(), false);
  if (value.real() != nullptr) return Value::real(*value.real(), false);
  if (value.string() != nullptr) return Value::string(*value.string(), false);
  if (value.array() != nullptr) return list_of(value, any);
  return value.object() != nullptr ? map_of(*value.object(), any) : Value::none();
}

Value text_of(const json::Value& value) { return value.string() != nullptr ? any(value) : Text(); }

class Struct {
 public:
  enum Omit { never, if_empty };

  Struct& field(std::string_view name, std::string_view key, const Value& value, Omit omit = never) {
    fields_.set(name, value);
    keys_.push_back(key);
    if (omit == never || is_true(value)) json_.insert(json_.end(), {Value::string(key), value});
    return *this;
  }

  // Ollama drops the keywords that it has no field for, such as $ref and default, though a model needs them.
  Struct& others_of(const json::Value& schema) {
    if (schema.object() == nullptr) return *this;
    for (const auto& [key, value] : *schema.object()) {
      if (std::ranges::count(keys_, key) == 0) json_.insert(json_.end(), {Value::string(key, false), any(value)});
    }
    return *this;
  }

  Value value() {
    fields_.set(json_key(), Value(std::move(json_), map_type));
    return std::move(fields_);
  }

 private:
  Dict fields_;
  std::vector<std::string_view> keys_;
  List json_;
};

Value property(const json::Value& schema);

Value properties_of(const json::Value& schema) {
  const json::Object* properties = member(schema, "properties").object();
  return map_of(properties != nullptr ? *properties : json::Object(), property);
}

Value property(const json::Value& schema) {
  const json::Value& type = member(schema, "type");
  return Struct()
      .field("AnyOf", "anyOf", list_of(member(schema, "anyOf"), property), Struct::if_empty)
      .field("Type", "type", list_of(type.string() != nullptr ? json::Array{type} : type, text_of, names_type),
             Struct::if_empty)
      .field("Items", "items", any(member(schema, "items")), Struct::if_empty)
      .field("Description", "description", text_of(member(schema, "description")), Struct::if_empty)
      .field("Enum", "enum", list_of(member(schema, "enum"), any), Struct::if_empty)
      .field("Properties", "properties", properties_of(schema), Struct::if_empty)
      .field("Required", "required", list_of(member(schema, "required"), any), Struct::if_empty)
      .others_of(schema)
      .value();
}

Value tool_value(const Tool& tool) {
  const json::Value& schema = tool.parameters;
  const Value parameters =
      Struct()
          .field("Type", "type", Value::string("object"))
          .field("Defs", "$defs", any(member(schema, "$defs")), Struct::if_empty)
          .field("Items", "items", any(member(schema, "items")), Struct::if_empty)
          .field("Required", "required", list_of(member(schema, "required"), any), Struct::if_empty)
          .field("Properties", "properties", properties_of(schema))
          .others_of(schema)
          .value();
  const Value function = Struct()
                             .field("Name", "name", Value::string(tool.name, false))
                             .field("Description", "description", Value::string(tool.description, false))
                             .field("Parameters", "parameters", parameters)
                             .value();
  return Struct()
      .field("Type", "type", Value::string("function"))
      .field("Items", "items", Value::none(), Struct::if_empty)
      .field("Function", "function", function)
      .value();
}

}  // namespace

Value tools_value(std::span<const Tool> tools) {
  List items;
  std::ranges::transform(tools, std::back_inserter(items), tool_value);
  return {std::move(items), json_list_type};
}

Value call_value(const ToolCall& call, std::size_t index) {
  Dict function;
  function.set("Index", Value::count(index));
  function.set("Name", Value::string(call.name, false));
  function.set("Arguments", map_of(call.arguments, any));
  Dict fields;
  fields.set("ID", Value::string(call.id, false));
  fields.set("Function", std::move(function));
  return fields;
}

}  // namespace snug::chat::go
