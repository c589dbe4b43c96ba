#include "grammar/keywords.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

constexpr std::size_t max_steps = 1'000'000;

struct Keyword {
  std::string_view name;
  unsigned types;  // that it constrains
  bool enforced = true;
};

// All others are annotations, as JSON Schema has it.
constexpr auto known_keywords = std::to_array<Keyword>({
    {"type", type::any},
    {"enum", type::any},
    {"const", type::any},
    {"anyOf", type::any},
    {"oneOf", type::any},
    {"not", type::any, false},
    {"if", type::any, false},
    {"$dynamicRef", type::any, false},
    {"$recursiveRef", type::any, false},
    {"minimum", type::number},
    {"maximum", type::number},
    {"exclusiveMinimum", type::number},
    {"exclusiveMaximum", type::number},
    {"multipleOf", type::number, false},
    {"minLength", type::string},
    {"maxLength", type::string},
    {"pattern", type::string},
    {"format", type::string},
    {"items", type::array},
    {"prefixItems", type::array},
    {"additionalItems", type::array},
    {"minItems", type::array},
    {"maxItems", type::array},
    {"uniqueItems", type::array, false},
    {"contains", type::array, false},
    {"unevaluatedItems", type::array, false},
    {"properties", type::object},
    {"required", type::object},
    {"additionalProperties", type::object},
    {"patternProperties", type::object},
    {"propertyNames", type::object},
    {"minProperties", type::object},
    {"maxProperties", type::object},
    {"dependencies", type::object, false},
    {"dependentRequired", type::object, false},
    {"dependentSchemas", type::object, false},
    {"unevaluatedProperties", type::object, false},
});

unsigned type_named(const json::Value& name) {
  static const std::map<std::string, unsigned> types = {
      {"null", type::null},     {"boolean", type::boolean}, {"integer", type::integer}, {"number", type::number},
      {"string", type::string}, {"array", type::array},     {"object", type::object}};
  const auto found = types.find(name.string() != nullptr ? lower_case(*name.string()) : "");
  if (found != types.end()) return found->second;
  fail(Failure::usage,
       "the schema has the type {}; the types are object, array, string, number, integer, boolean and null",
       json::dump(name).substr(0, 80));
}

// One step of a JSON pointer in a URI.
std::string unescaped(std::string_view step) {
  return text::replaced(text::replaced(percent_decoded(step), "~1", "/"), "~0", "~");
}

void tighten(std::optional<Bound>& bound, Bound other, double direction) {
  const bool tighter = !bound || other.value * direction > bound->value * direction;
  if (tighter || (other.value == bound->value && other.exclusive)) bound = other;
}

}  // namespace

std::optional<double> number_of(const json::Value& value) {
  if (value.integer() != nullptr) return static_cast<double>(*value.integer());
  return value.real() != nullptr ? std::optional(*value.real()) : std::nullopt;
}

unsigned type_of(const json::Value& value) {
  if (const auto number = number_of(value)) return *number == std::floor(*number) ? type::integer : type::fraction;
  if (value.boolean() != nullptr) return type::boolean;
  if (value.string() != nullptr) return type::string;
  if (value.array() != nullptr) return type::array;
  return value.object() != nullptr ? type::object : type::null;
}

void Document::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > max_steps) {
    fail(Failure::usage, "the schema is too large, or its choices multiply: it takes over {} steps to read", max_steps);
  }
}

const json::Value* Document::member(const json::Value& object, std::string_view key) {
  const auto [index, added] = indexes_.try_emplace(&object);
  if (added && object.object() != nullptr) {
    spend(object.object()->size());
    for (const auto& [name, value] : *object.object()) index->second[name] = &value;
  }
  const auto found = index->second.find(key);
  return found == index->second.end() ? nullptr : found->second;
}

const json::Value& Document::resolve(const json::Value& reference) {
  std::string_view rest = *reference.string();
  const std::string_view shown = rest.substr(0, 200);
  spend(rest.size() / 16);
  if (rest != "#" && !rest.starts_with("#/")) {
    fail(Failure::usage, "the schema's $ref {:?} must start with \"#/\": nothing is fetched", shown);
  }
  const json::Value* at = root_;
  for (rest.remove_prefix(1); !rest.empty();) {
    const std::size_t end = std::min(rest.find('/', 1), rest.size());
    const std::string step = unescaped(rest.substr(1, end - 1));
    rest.remove_prefix(end);
    if (const json::Array* items = at->array()) {
      std::size_t index = items->size();
      std::from_chars(step.data(), step.data() + step.size(), index);
      at = index < items->size() ? &(*items)[index] : nullptr;
    } else {
      at = member(*at, step);
    }
    if (at == nullptr) fail(Failure::usage, "the schema's $ref {:?} leads nowhere", shown);
  }
  return *at;
}

Schemas Document::expanded(Schemas schemas) {
  Schemas result;
  std::set<const json::Value*> seen;
  std::ranges::reverse(schemas);
  while (!schemas.empty()) {
    const json::Value* schema = schemas.back();
    schemas.pop_back();
    spend(1);
    if (!seen.insert(schema).second || *schema == true) continue;
    if (schema->object() == nullptr && *schema != false) {
      fail(Failure::usage, "a schema must be an object, and {} is {}", json::dump(*schema).substr(0, 80),
           schema->kind());
    }
    spend(schema->object() != nullptr ? schema->object()->size() : 0);
    const auto has = [&](const Keyword& keyword) { return schema->find(keyword.name) != nullptr; };
    if (*schema == false || std::ranges::any_of(known_keywords, has)) result.push_back(schema);
    const Keywords own({schema});
    for (const json::Value* list : own.all("allOf", type::array)) {
      for (const json::Value& part : std::views::reverse(*list->array())) schemas.push_back(&part);
    }
    for (const json::Value* reference : own.all("$ref", type::string)) schemas.push_back(&resolve(*reference));
  }
  return result;
}

Schemas Keywords::all(std::string_view keyword, unsigned types) const {
  Schemas values;
  for (const json::Value* schema : schemas_) {
    const json::Value* value = schema->find(keyword);
    if (value == nullptr || (value->is_null() && keyword != "const")) continue;
    if ((type_of(*value) & types) == 0) {
      fail(Failure::usage, "the schema's {} cannot be {}", keyword, json::dump(*value).substr(0, 80));
    }
    values.push_back(value);
  }
  return values;
}

unsigned Keywords::types() const {
  const Schemas stated = all("type", type::string | type::array);
  if (stated.empty()) {
    unsigned implied = 0;
    for (const Keyword& keyword : known_keywords) {
      if (keyword.types != type::any && !all(keyword.name).empty()) implied |= keyword.types;
    }
    return implied != 0 && all("enum").empty() && all("const").empty() ? implied : type::any;
  }
  unsigned common = type::any;
  for (const json::Value* names : stated) {
    unsigned own = 0;
    for (const json::Value& name : names->array() != nullptr ? std::span(*names->array()) : std::span(names, 1)) {
      own |= type_named(name);
    }
    common &= own;
  }
  const Schemas nullable = all("nullable");  // OpenAPI's way
  return !nullable.empty() && *nullable[0] == true ? common | type::null : common;
}

Interval Keywords::interval() const {
  Interval interval;
  const auto read = [&](std::optional<Bound>& bound, const char* inclusive, const char* exclusive, double direction) {
    for (const json::Value* schema : schemas_) {
      const Keywords own({schema});
      bool excluded = false;  // in draft 4, the exclusive keyword is a flag on the other
      for (const json::Value* value : own.all(exclusive, type::number | type::boolean)) {
        if (const auto number = number_of(*value)) tighten(bound, {*number, true}, direction);
        excluded = *value == true;
      }
      for (const json::Value* value : own.all(inclusive, type::number)) {
        tighten(bound, {*number_of(*value), excluded}, direction);
      }
    }
  };
  read(interval.low, "minimum", "exclusiveMinimum", 1);
  read(interval.high, "maximum", "exclusiveMaximum", -1);
  return interval;
}

Counts Keywords::counts(std::string_view least, std::string_view most) const {
  const auto read = [](std::string_view keyword, const json::Value& value) {
    if (*number_of(value) < 0) fail(Failure::usage, "the schema's {} cannot be {}", keyword, json::dump(value));
    return static_cast<std::uint32_t>(std::min<double>(*number_of(value), max_count));
  };
  Counts counts;
  for (const json::Value* value : all(least, type::integer)) counts.least = std::max(counts.least, read(least, *value));
  for (const json::Value* value : all(most, type::integer)) counts.most = std::min(counts.most, read(most, *value));
  return counts;
}

std::vector<std::string_view> Keywords::unenforced(unsigned types) const {
  std::vector<std::string_view> names;
  for (const Keyword& keyword : known_keywords) {
    if (keyword.enforced || (keyword.types & types) == 0) continue;
    const auto says_something = [&](const json::Value* value) {
      return keyword.name != "uniqueItems" || *value != false;
    };
    if (std::ranges::any_of(all(keyword.name), says_something)) names.push_back(keyword.name);
  }
  return names;
}

std::vector<std::string_view> Keywords::about(unsigned types) const {
  std::vector<std::string_view> names;
  for (const Keyword& keyword : known_keywords) {
    if ((keyword.types & ~types) == 0 && !all(keyword.name).empty()) names.push_back(keyword.name);
  }
  return names;
}

}  // namespace snug::grammar
