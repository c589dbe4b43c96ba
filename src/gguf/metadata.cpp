#include "gguf/metadata.h"

#include <cstring>
#include <utility>

#include "base/error.h"
#include "gguf/quote.h"

namespace snug::gguf {
namespace {

bool is_text(ValueType type) { return type == ValueType::text; }
bool is_boolean(ValueType type) { return type == ValueType::boolean; }
bool is_number(ValueType type) { return !is_text(type) && !is_boolean(type); }
bool is_integer(ValueType type) { return is_number(type) && type != ValueType::f32 && type != ValueType::f64; }

enum class Form { single, array };

const Value* find(const Metadata::Entries& entries, std::string_view key, Form form, bool (*accepts)(ValueType),
                  std::string_view kind) {
  const auto found = entries.find(key);
  if (found == entries.end()) return nullptr;
  const Value& value = found->second;
  const bool empty_array = value.is_array && value.count() == 0;
  if (value.is_array != (form == Form::array) || !(empty_array || accepts(value.type))) {
    fail("the model's {} should be {}", quote(key), kind);
  }
  return &value;
}

template <typename T>
T element(const Value& value, std::size_t index) {
  T result;
  std::memcpy(&result, value.bytes.data() + index * sizeof result, sizeof result);
  return result;
}

template <typename To, typename From>
To narrowed(std::string_view key, From value) {
  if constexpr (std::is_integral_v<To>) {
    if (!std::in_range<To>(value)) fail("the model's {} holds {}, which is out of range", quote(key), value);
  }
  return static_cast<To>(value);
}

template <typename To>
To number_at(std::string_view key, const Value& value, std::size_t index) {
  // clang-format off
  switch (value.type) {
    case ValueType::u8: return narrowed<To>(key, element<std::uint8_t>(value, index));
    case ValueType::i8: return narrowed<To>(key, element<std::int8_t>(value, index));
    case ValueType::u16: return narrowed<To>(key, element<std::uint16_t>(value, index));
    case ValueType::i16: return narrowed<To>(key, element<std::int16_t>(value, index));
    case ValueType::u32: return narrowed<To>(key, element<std::uint32_t>(value, index));
    case ValueType::i32: return narrowed<To>(key, element<std::int32_t>(value, index));
    case ValueType::u64: return narrowed<To>(key, element<std::uint64_t>(value, index));
    case ValueType::i64: return narrowed<To>(key, element<std::int64_t>(value, index));
    case ValueType::f32: return static_cast<To>(element<float>(value, index));
    default: return static_cast<To>(element<double>(value, index));
  }
  // clang-format on
}

template <typename To>
std::optional<std::vector<To>> all_numbers(std::string_view key, const Value* value) {
  if (value == nullptr) return std::nullopt;
  std::vector<To> result(value->count());
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = number_at<To>(key, *value, i);
  return result;
}

template <typename T>
Value single(ValueType type, const T& value) {
  return {type, false, std::string(reinterpret_cast<const char*>(&value), sizeof value), {}};
}

template <typename T>
Value array(ValueType type, const std::vector<T>& values) {
  const char* first = reinterpret_cast<const char*>(values.data());
  return {type, true, std::string(first, first + values.size() * sizeof(T)), {}};
}

void append_text(Value& value, std::string_view text) {
  value.bytes += text;
  SNUG_ASSERT(std::in_range<std::uint32_t>(value.bytes.size()));
  value.text_ends.push_back(static_cast<std::uint32_t>(value.bytes.size()));
}

}  // namespace

std::size_t width(ValueType type) {
  using enum ValueType;
  if (type == u8 || type == i8 || type == boolean) return 1;
  if (type == u16 || type == i16) return 2;
  if (type == u32 || type == i32 || type == f32) return 4;
  return type == u64 || type == i64 || type == f64 ? 8 : 0;
}

std::size_t Value::count() const {
  const std::size_t each = width(type);
  return each == 0 ? text_ends.size() : bytes.size() / each;
}

std::string_view Value::text(std::size_t index) const {
  const std::size_t start = index == 0 ? 0 : text_ends[index - 1];
  return std::string_view(bytes).substr(start, text_ends[index] - start);
}

bool Metadata::contains(std::string_view key) const { return entries_.contains(key); }

bool Metadata::is_array(std::string_view key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second.is_array;
}

std::optional<std::int64_t> Metadata::integer(std::string_view key) const {
  const Value* value = find(entries_, key, Form::single, is_integer, "an integer");
  return value != nullptr ? std::optional(number_at<std::int64_t>(key, *value, 0)) : std::nullopt;
}

std::optional<double> Metadata::number(std::string_view key) const {
  const Value* value = find(entries_, key, Form::single, is_number, "a number");
  return value != nullptr ? std::optional(number_at<double>(key, *value, 0)) : std::nullopt;
}

std::optional<bool> Metadata::boolean(std::string_view key) const {
  const Value* value = find(entries_, key, Form::single, is_boolean, "true or false");
  return value != nullptr ? std::optional(value->bytes[0] != 0) : std::nullopt;
}

std::optional<std::string_view> Metadata::text(std::string_view key) const {
  const Value* value = find(entries_, key, Form::single, is_text, "a string");
  return value != nullptr ? std::optional(value->text(0)) : std::nullopt;
}

std::optional<std::vector<std::int32_t>> Metadata::integers(std::string_view key) const {
  return all_numbers<std::int32_t>(key, find(entries_, key, Form::array, is_integer, "an array of integers"));
}

std::optional<std::vector<float>> Metadata::numbers(std::string_view key) const {
  return all_numbers<float>(key, find(entries_, key, Form::array, is_number, "an array of numbers"));
}

std::optional<std::vector<std::string_view>> Metadata::texts(std::string_view key) const {
  const Value* value = find(entries_, key, Form::array, is_text, "an array of strings");
  if (value == nullptr) return std::nullopt;
  std::vector<std::string_view> result(value->count());
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = value->text(i);
  return result;
}

void Metadata::set(std::string_view key, bool value) { set_value(key, single(ValueType::boolean, value)); }
void Metadata::set(std::string_view key, std::uint32_t value) { set_value(key, single(ValueType::u32, value)); }
void Metadata::set(std::string_view key, std::int32_t value) { set_value(key, single(ValueType::i32, value)); }
void Metadata::set(std::string_view key, float value) { set_value(key, single(ValueType::f32, value)); }

void Metadata::set(std::string_view key, std::string_view value) {
  Value text{.type = ValueType::text};
  append_text(text, value);
  set_value(key, std::move(text));
}

void Metadata::set(std::string_view key, const std::vector<std::int32_t>& values) {
  set_value(key, array(ValueType::i32, values));
}

void Metadata::set(std::string_view key, const std::vector<float>& values) {
  set_value(key, array(ValueType::f32, values));
}

void Metadata::set(std::string_view key, const std::vector<std::string>& values) {
  Value all{.type = ValueType::text, .is_array = true};
  for (const std::string& value : values) append_text(all, value);
  set_value(key, std::move(all));
}

void Metadata::set_value(std::string_view key, Value value) {
  SNUG_ASSERT(value.is_array || value.count() == 1);
  entries_.insert_or_assign(std::string(key), std::move(value));
}

}  // namespace snug::gguf
