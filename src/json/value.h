// JSON values. nlohmann's library reads and writes them in one file, since its header is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace snug::json {

class Value;
using Array = std::vector<Value>;
using Member = std::pair<std::string, Value>;

// Keeps its members in order, which templates and schemas depend on.
class Object {
 public:
  Object();
  Object(std::initializer_list<Member> members);

  // Both search from the last member back, so of two with one key the later counts.
  const Value* find(std::string_view key) const;
  Object& set(std::string_view key, Value value);

  void append(std::string key, Value value);  // without that search

  const Member* begin() const;
  const Member* end() const;
  std::size_t size() const;
  bool empty() const { return size() == 0; }
  bool operator==(const Object& other) const;

 private:
  std::vector<Member> members_;
};

// NOLINTBEGIN(google-explicit-constructor): documents are written as nested lists
class Value {
 public:
  using Variant = std::variant<std::nullptr_t, bool, std::int64_t, double, std::string, Array, Object>;

  Value(std::nullptr_t = nullptr);
  Value(bool flag);
  Value(std::int64_t number);
  template <std::integral T>
  Value(T number) : Value(static_cast<std::int64_t>(number)) {}
  Value(double number);
  Value(float number);  // is written with no more digits than a float has
  Value(const char* text);
  Value(std::string_view text);
  Value(std::string text);
  Value(Array array);
  Value(Object object);

  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // Each gives null for another kind.
  const bool* boolean() const { return std::get_if<bool>(&variant_); }
  const std::int64_t* integer() const { return std::get_if<std::int64_t>(&variant_); }
  const double* real() const { return std::get_if<double>(&variant_); }
  const std::string* string() const { return std::get_if<std::string>(&variant_); }
  const Array* array() const { return std::get_if<Array>(&variant_); }
  const Object* object() const { return std::get_if<Object>(&variant_); }
  const Value* find(std::string_view key) const;

  bool is_null() const { return variant_.index() == 0; }
  std::string_view kind() const;  // for messages: "a string"
  const Variant& variant() const { return variant_; }
  Variant& variant() { return variant_; }
  bool operator==(const Value& other) const;

 private:
  Variant variant_;
};
// NOLINTEND(google-explicit-constructor)

template <typename Range>
Array array_of(const Range& items) {
  return Array(items.begin(), items.end());
}

struct Limits {
  std::size_t depth = 64;
  std::size_t values = 4'000'000;
};

// Throws Failure::usage, with the place and the cause. A byte order mark is skipped.
Value parse(std::string_view text, Limits limits = {});

// On one line. Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite null.
std::string dump(const Value& value);

}  // namespace snug::json
