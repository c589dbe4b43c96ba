// Reads the keywords of JSON schemas that all apply to one value.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "grammar/json_numbers.h"
#include "grammar/json_strings.h"
#include "json/value.h"

namespace snug::grammar {

using Schemas = std::vector<const json::Value*>;

// A set of them is a bit mask. A number is an integer or a fraction.
namespace type {
inline constexpr unsigned null = 1, boolean = 2, integer = 4, fraction = 8, string = 16, array = 32, object = 64;
inline constexpr unsigned number = integer | fraction, any = 127;
}  // namespace type

unsigned type_of(const json::Value& value);
std::optional<double> number_of(const json::Value& value);

// One schema's document. It bounds the work that reading it may take.
class Document {
 public:
  explicit Document(const json::Value& root) : root_(&root) {}

  // Throws past the limit.
  void spend(std::size_t steps);

  // These and all that their `$ref` and `allOf` name, each once, less those that say nothing themselves.
  Schemas expanded(Schemas schemas);

  // As `find`, but in constant time.
  const json::Value* member(const json::Value& object, std::string_view key);

 private:
  const json::Value& resolve(const json::Value& reference);

  const json::Value* root_;
  std::size_t steps_ = 0;
  std::map<const json::Value*, std::unordered_map<std::string_view, const json::Value*>> indexes_;
};

// The getters throw Failure::usage for a keyword whose value is of the wrong kind. A null counts as absent.
class Keywords {
 public:
  explicit Keywords(Schemas schemas) : schemas_(std::move(schemas)) {}

  const Schemas& schemas() const { return schemas_; }

  // The keyword's value in each schema that has it.
  Schemas all(std::string_view keyword, unsigned types = type::any) const;

  // Without a `type`, those that the other keywords speak of.
  unsigned types() const;

  Interval interval() const;
  Counts counts(std::string_view least, std::string_view most) const;

  // Those that constrain a value of these types, and that no grammar here enforces.
  std::vector<std::string_view> unenforced(unsigned types) const;

  // Those that constrain only values of these types.
  std::vector<std::string_view> about(unsigned types) const;

 private:
  Schemas schemas_;
};

}  // namespace snug::grammar
