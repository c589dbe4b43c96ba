#include "json/value.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace snug::json {
namespace {

// The double with the float's shortest spelling.
double widened(float number) {
  std::array<char, 32> digits{};
  double wide = number;
  std::from_chars(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr, wide);
  return wide;
}

}  // namespace

Object::Object() = default;
Object::Object(std::initializer_list<Member> members) : members_(members) {}

const Value* Object::find(std::string_view key) const {
  const auto found = std::find_if(members_.rbegin(), members_.rend(), [&](const Member& m) { return m.first == key; });
  return found == members_.rend() ? nullptr : &found->second;
}

Object& Object::set(std::string_view key, Value value) {
  if (const Value* old = find(key)) {
    *const_cast<Value*>(old) = std::move(value);
  } else {
    append(std::string(key), std::move(value));
  }
  return *this;
}

void Object::append(std::string key, Value value) { members_.emplace_back(std::move(key), std::move(value)); }
const Member* Object::begin() const { return members_.data(); }
const Member* Object::end() const { return members_.data() + members_.size(); }
std::size_t Object::size() const { return members_.size(); }
bool Object::operator==(const Object& other) const { return members_ == other.members_; }

Value::Value(std::nullptr_t) {}
Value::Value(bool flag) : variant_(flag) {}
Value::Value(std::int64_t number) : variant_(number) {}
Value::Value(double number) : variant_(number) {}
Value::Value(float number) : variant_(widened(number)) {}
Value::Value(const char* text) : variant_(std::string(text)) {}
Value::Value(std::string_view text) : variant_(std::string(text)) {}
Value::Value(std::string text) : variant_(std::move(text)) {}
Value::Value(Array array) : variant_(std::move(array)) {}
Value::Value(Object object) : variant_(std::move(object)) {}

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value* Value::find(std::string_view key) const { return object() != nullptr ? object()->find(key) : nullptr; }

std::string_view Value::kind() const {
  constexpr auto kinds =
      std::to_array<std::string_view>({"null", "a boolean", "a number", "a number", "a string", "a list", "an object"});
  return kinds.at(variant_.index());
}

bool Value::operator==(const Value& other) const { return variant_ == other.variant_; }

}  // namespace snug::json
