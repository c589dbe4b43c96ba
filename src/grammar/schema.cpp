// An expression that is empty stands for a schema that no value meets.
#include "grammar/schema.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "grammar/characters.h"
#include "grammar/keywords.h"

namespace snug::grammar {
namespace {

constexpr int max_depth = 200;
constexpr unsigned schema_types = type::object | type::boolean;

void add_way(std::string& ways, std::string_view way) {
  if (!way.empty()) ways += fmt::format("{}{}", ways.empty() ? "" : " | ", way);
}

bool within(std::size_t count, Counts counts) { return count >= counts.least && count <= counts.most; }

Counts less(Counts counts, std::uint32_t done) {
  return {counts.least - std::min(counts.least, done), counts.most == unbounded ? unbounded : counts.most - done};
}

struct Property {
  std::string member;
  bool required = false;
};

class Converter {
 public:
  Converter(Builder& builder, const json::Value& root)
      : builder_(&builder),
        document_(root),
        space_(builder.space()),
        comma_(builder.rule("comma", fmt::format("\",\" {}", space_))) {}

  // The rule for a value that meets all the schemas. `chosen` are the lists of `anyOf` and `oneOf` from which one of
  // them was taken. Each combination is converted once, which is what ends recursion.
  std::string value(Schemas schemas, const Schemas& chosen = {}) {
    const Keywords keywords(document_.expanded(std::move(schemas)));
    const auto [entry, added] = rules_.try_emplace({keywords.schemas(), chosen});
    Rule& rule = entry->second;
    if (!added) {
      if (!rule.done && rule.name.empty()) rule.name = builder_->declare("value");
      return rule.name;
    }
    if (++depth_ > max_depth) fail(Failure::usage, "the schema is nested more than {} deep", max_depth);
    const std::string ways = expression(keywords, chosen);
    --depth_;
    document_.spend(ways.size() / 16);
    if (!rule.name.empty()) builder_->define(rule.name, ways.empty() ? class_of({}) : ways);
    if (rule.name.empty() && !ways.empty()) rule.name = builder_->rule("value", ways);
    if (ways.empty()) rule.name.clear();
    rule.done = true;
    return rule.name;
  }

 private:
  struct Rule {
    std::string name;
    bool done = false;
  };

  void not_enforced(std::string_view what) { builder_->warn(fmt::format("the schema's {} is not enforced", what)); }

  std::string expression(const Keywords& keywords, const Schemas& chosen) {
    if (std::ranges::any_of(keywords.schemas(), [](const json::Value* schema) { return *schema == false; })) return "";
    for (const json::Value* excluded : keywords.all("not")) {
      if (*excluded == true || *excluded == json::Object()) return "";  // how zod writes "undefined"
    }
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
      for (const json::Value* list : keywords.all(keyword, type::array)) {
        if (std::ranges::find(chosen, list) != chosen.end()) continue;
        if (keyword == "oneOf" && keywords.all("discriminator").empty()) {
          builder_->warn("the schema's oneOf is taken as anyOf: a value may meet more than one of its choices");
        }
        return choice(keywords, chosen, *list);
      }
    }
    const unsigned types = keywords.types();
    for (const std::string_view keyword : keywords.unenforced(types)) not_enforced(keyword);
    if (!keywords.all("const").empty() || !keywords.all("enum").empty()) return constants(keywords, types);
    std::string ways;
    if ((types & type::object) != 0) add_way(ways, object(keywords));
    if ((types & type::array) != 0) add_way(ways, array(keywords));
    if ((types & type::string) != 0) add_way(ways, string(keywords));
    if ((types & type::number) != 0) add_way(ways, numbers_in(keywords.interval(), (types & type::fraction) == 0));
    if ((types & type::boolean) != 0) add_way(ways, R"("true" | "false")");
    if ((types & type::null) != 0) add_way(ways, R"("null")");
    return ways;
  }

  std::string choice(const Keywords& keywords, Schemas chosen, const json::Value& list) {
    chosen.push_back(&list);
    // What says nothing but the choice is left out, so that a definition is converted once wherever it is chosen.
    Schemas others = keywords.schemas();
    const bool alone = others.size() == 1 && keywords.about(type::any).size() == 1;
    if (alone) others = chosen = {};
    std::string ways;
    for (const json::Value& way : *list.array()) {
      others.push_back(&way);
      add_way(ways, value(others, chosen));
      others.pop_back();
    }
    return ways;
  }

  std::string constants(const Keywords& keywords, unsigned types) {
    std::vector<std::span<const json::Value>> lists;
    for (const json::Value* one : keywords.all("const")) lists.emplace_back(one, 1);
    for (const json::Value* list : keywords.all("enum", type::array)) lists.emplace_back(*list->array());
    const Interval interval = keywords.interval();
    const Counts length = keywords.counts("minLength", "maxLength");
    std::map<std::string, std::size_t> lists_with;
    unsigned found = 0;
    std::string ways;
    for (std::size_t i = 0; i < lists.size(); ++i) {
      for (const json::Value& constant : lists[i]) {
        const std::string text = json::dump(constant);
        document_.spend(1 + text.size() / 16);
        if (std::size_t& count = lists_with[text]; count != i || ++count < lists.size()) continue;
        if ((type_of(constant) & types) == 0) continue;
        if (const auto number = number_of(constant); number && !interval.holds(*number)) continue;
        if (constant.string() != nullptr && !within(decoded(*constant.string()).size(), length)) continue;
        found |= type_of(constant);
        add_way(ways, literal(text));
      }
    }
    for (const std::string_view keyword : keywords.about(found & (type::string | type::array | type::object))) {
      if (!keyword.ends_with("Length")) not_enforced(fmt::format("{} beside an enum or const", keyword));
    }
    return ways;
  }

  // One pattern is enforced, or else one format.
  std::string string(const Keywords& keywords) {
    const Counts length = keywords.counts("minLength", "maxLength");
    if (length.least > length.most) return "";
    std::optional<Matching> matching;
    for (const std::string_view keyword : {"pattern", "format"}) {
      for (const json::Value* given : keywords.all(keyword, type::string)) {
        const std::string_view text = *given->string();
        const std::optional<std::string_view> pattern = keyword == "format" ? pattern_of_format(text) : text;
        const bool is_first = !matching;
        document_.spend(4 * text.size());
        if (is_first && pattern) matching = string_matching(*builder_, *pattern, length);
        if (!is_first || !matching) not_enforced(fmt::format("{} {:?}", keyword, text.substr(0, 80)));
      }
    }
    if (matching && !matching->keeps_length) not_enforced("minLength or maxLength beside this pattern or format");
    return matching ? matching->expression : any_string(*builder_, length);
  }

  // The schemas of the item at this place. Before draft 2020, `items` as a list did what `prefixItems` does.
  Schemas item_schemas(const Keywords& keywords, std::size_t place, std::size_t& longest_prefix) {
    Schemas schemas;
    for (const json::Value* schema : keywords.schemas()) {
      document_.spend(schema->object()->size());
      const Keywords own({schema});
      Schemas prefix = own.all("prefixItems", type::array);
      Schemas rest = own.all("items", schema_types | type::array);
      if (!rest.empty() && rest[0]->array() != nullptr) prefix = std::exchange(rest, own.all("additionalItems"));
      const std::size_t size = prefix.empty() ? 0 : prefix[0]->array()->size();
      longest_prefix = std::max(longest_prefix, size);
      if (place < size) rest = {&(*prefix[0]->array())[place]};
      schemas.insert(schemas.end(), rest.begin(), rest.end());
    }
    return schemas;
  }

  std::string array(const Keywords& keywords) {
    Counts counts = keywords.counts("minItems", "maxItems");
    std::vector<std::string> items;  // the last one repeats
    for (std::size_t prefix = 0; items.size() <= prefix && items.size() < counts.most;) {
      const Schemas schemas = item_schemas(keywords, items.size(), prefix);
      // A tuple that says nothing of further items gets none, as an object gets no further properties.
      const bool unwanted = prefix > 0 && items.size() == prefix && schemas.empty() && counts.least <= prefix;
      const std::string item = unwanted ? "" : value(schemas);
      if (item.empty()) counts.most = items.size();
      if (!item.empty()) items.push_back(item);
    }
    if (counts.least > counts.most) return "";
    if (items.empty()) return enclosed('[', "", true, ']');
    std::string rest = fmt::format("{} {}", items.back(), after_commas(items.back(), less(counts, items.size())));
    for (std::size_t before = items.size() - 1; before > 0; --before) {
      rest = fmt::format("{} ({} {}){}", items[before - 1], comma_, builder_->rule("items", rest),
                         before < counts.least ? "" : "?");
    }
    return enclosed('[', rest, counts.least == 0, ']');
  }

  std::string after_commas(std::string_view term, Counts counts) const {
    return counts.most == 0 ? "" : repeated(fmt::format("({} {})", comma_, term), counts);
  }

  std::string enclosed(char open, std::string_view content, bool may_be_empty, char close) const {
    if (content.empty()) return fmt::format("\"{}{}\"", open, close);
    return fmt::format("\"{}\" {} ({} {}){} \"{}\"", open, space_, content, space_, may_be_empty ? "?" : "", close);
  }

  std::string member(const std::string& key, const std::string& rule) {
    return key.empty() || rule.empty() ? "" : builder_->rule("member", fmt::format(R"({} ":" " "? {})", key, rule));
  }

  Schemas property_schemas(const Keywords& keywords, std::string_view name) {
    Schemas schemas;
    document_.spend(keywords.schemas().size() + name.size() / 16);
    for (const json::Value* schema : keywords.schemas()) {
      const json::Value* properties = document_.member(*schema, "properties");
      const json::Value* own = properties != nullptr ? document_.member(*properties, name) : nullptr;
      if (own == nullptr) own = document_.member(*schema, "additionalProperties");
      if (own != nullptr && !own->is_null()) schemas.push_back(own);
    }
    return schemas;
  }

  // Properties come in the schema's order, and those that it does not name come last.
  std::string object(const Keywords& keywords) {
    std::vector<std::string_view> names;
    std::map<std::string_view, bool> required;
    const auto note = [&](std::string_view name) -> bool& {
      document_.spend(1);
      const auto [entry, added] = required.try_emplace(name);
      if (added) names.push_back(name);
      return entry->second;
    };
    const Schemas declared = keywords.all("properties", type::object);
    for (const json::Value* properties : declared) {
      for (const auto& [name, schema] : *properties->object()) note(name);
    }
    // Draft 3's `"required": true` on a property says nothing about that property's own members.
    for (const json::Value* list : keywords.all("required", type::array | type::boolean)) {
      if (list->array() == nullptr) continue;
      for (const json::Value& name : *list->array()) {
        if (name.string() == nullptr)
          fail(Failure::usage, "the schema's required must list names, not {}", name.kind());
        note(*name.string()) = true;
      }
    }
    if (names.empty()) return dictionary(keywords, declared.empty());

    std::vector<Property> properties;
    for (const std::string_view name : names) {
      const std::string pair = member(literal(json::dump(name)), value(property_schemas(keywords, name)));
      if (pair.empty() && required[name]) return "";
      if (!pair.empty()) properties.push_back({pair, required[name]});
    }
    const Schemas additional = keywords.all("additionalProperties", schema_types);
    const std::string others = additional.empty() && !declared.empty() ? "" : value(additional);
    const std::string extra = others.empty() ? "" : member(string_other_than(*builder_, names), others);

    for (const std::string_view keyword : {"patternProperties", "propertyNames"}) {
      if (!keywords.all(keyword).empty()) not_enforced(fmt::format("{} beside named properties", keyword));
    }
    const Counts counts = keywords.counts("minProperties", "maxProperties");
    const std::size_t least = std::ranges::count_if(properties, &Property::required);
    if (least < counts.least) not_enforced("minProperties");
    if ((extra.empty() ? properties.size() : unbounded) > counts.most) not_enforced("maxProperties");
    return enclosed('{', members(properties, extra), least == 0, '}');
  }

  // At least one. Built from the last back, with a rule for each tail, so that the size is linear.
  std::string members(const std::vector<Property>& properties, const std::string& extra) {
    std::string after = extra.empty() ? "" : after_commas(extra, {});
    std::string first = extra.empty() ? "" : fmt::format("{} {}", extra, after);
    for (const Property& property : std::views::reverse(properties)) {
      if (!after.empty()) after = builder_->rule("more", after);
      std::string ways = fmt::format("{} {}", property.member, after);
      if (!property.required && !first.empty()) add_way(ways, builder_->rule("from", first));
      first = ways;
      after = fmt::format("({} {}){} {}", comma_, property.member, property.required ? "" : "?", after);
    }
    return first.empty() ? "" : fmt::format("({})", first);
  }

  // An object that names no property.
  std::string dictionary(const Keywords& keywords, bool open_by_default) {
    static const json::Value any_key = json::Object{{"type", "string"}};
    Schemas keys = keywords.all("propertyNames", schema_types);
    keys.push_back(&any_key);
    Schemas values = keywords.all("additionalProperties", schema_types);
    const Schemas patterns = keywords.all("patternProperties", type::object);
    if (patterns.size() == 1 && patterns[0]->object()->size() == 1) {
      const auto& [pattern, schema] = *patterns[0]->object()->begin();
      keys.push_back(&made_.try_emplace(&schema, json::Object{{"pattern", pattern}}).first->second);
      values = {&schema};
      for (const json::Value* other : keywords.schemas()) {
        const Keywords own({other});
        const Schemas additional = own.all("additionalProperties");
        if (!additional.empty() && own.all("patternProperties").empty()) values.push_back(additional[0]);
      }
    } else if (!patterns.empty()) {
      not_enforced("patternProperties with several patterns");
    }
    const Counts counts = keywords.counts("minProperties", "maxProperties");
    const bool open = counts.most > 0 && (open_by_default || !values.empty() || counts.least > 0);
    const std::string key = open ? value(keys) : "";
    const std::string pair = key.empty() ? "" : member(key, value(values));
    if (counts.least > counts.most || (pair.empty() && counts.least > 0)) return "";
    if (counts.least > 1) builder_->warn("the schema's minProperties counts a key that comes twice as two");
    return enclosed('{', pair.empty() ? "" : pair + ' ' + after_commas(pair, less(counts, 1)), counts.least == 0, '}');
  }

  Builder* builder_;
  Document document_;
  std::string space_;
  std::string comma_;
  std::map<std::pair<Schemas, Schemas>, Rule> rules_;
  std::map<const json::Value*, json::Value> made_;  // schemas for the keys of `patternProperties`
  int depth_ = 0;
};

}  // namespace

std::string add_schema(Builder& builder, const json::Value& schema) {
  std::string rule = Converter(builder, schema).value({&schema});
  if (rule.empty()) fail(Failure::usage, "no value meets the schema: its keywords contradict each other");
  return rule;
}

}  // namespace snug::grammar
