#include "api/fields.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "base/error.h"
#include "base/strings.h"

namespace snug::api {
namespace {

constexpr std::size_t max_unread = 32;
constexpr std::size_t max_shown_key = 64;

std::string place_of(const std::string& parent, std::string_view key) {
  return fmt::format("{}{}{}{}", parent, parent.empty() ? "" : ".", key.substr(0, max_shown_key),
                     key.size() > max_shown_key ? "..." : "");
}

bool is_empty(const json::Value& value) {
  return value.is_null() || (value.string() != nullptr && value.string()->empty()) ||
         (value.array() != nullptr && value.array()->empty()) || (value.object() != nullptr && value.object()->empty());
}

std::optional<double> as_real(const json::Value& value) {
  if (value.integer() != nullptr) return static_cast<double>(*value.integer());
  return value.real() != nullptr ? std::optional(*value.real()) : std::nullopt;
}

}  // namespace

struct Field::Document {
  json::Value root;
  std::unordered_set<const json::Value*> read;
  std::unordered_set<const json::Value*> opened;  // lists and objects whose parts answer for themselves

  void find_unread(const json::Value& value, const std::string& place, std::vector<std::string>& places) const {
    if (places.size() == max_unread || is_empty(value) || read.contains(&value)) return;
    if (!opened.contains(&value)) {
      if (std::ranges::count(places, place) == 0) places.push_back(place);
    } else if (const json::Object* object = value.object()) {
      for (const auto& [key, member] : *object) find_unread(member, place_of(place, key), places);
    } else {
      const std::string place_of_items = place + "[]";
      for (const json::Value& item : *value.array()) find_unread(item, place_of_items, places);
    }
  }
};

Field::Field(json::Value document) : document_(std::make_shared<Document>()) {
  document_->root = std::move(document);
  document_->opened.insert(&document_->root);
  if (!document_->root.is_null()) value_ = &document_->root;
  if (!is_object() && !is_list()) document_->read.insert(&document_->root);
}

Field::Field(std::shared_ptr<Document> document, const json::Value* value, std::string place)
    : document_(std::move(document)),
      value_(value != nullptr && value->is_null() ? nullptr : value),
      place_(std::move(place)) {}

Field Field::member(std::string_view key, const json::Value* value) const {
  return {document_, value, place_of(place_, key)};
}

template <typename T>
const T* Field::open(std::string_view kind) const {
  if (value_ == nullptr) return nullptr;
  const T* held = std::get_if<T>(&value_->variant());
  if (held == nullptr) refuse(fmt::format("must be {}, not {}", kind, value_->kind()));
  constexpr bool has_parts = std::is_same_v<T, json::Array> || std::is_same_v<T, json::Object>;
  (has_parts ? document_->opened : document_->read).insert(value_);
  return held;
}

Field Field::operator[](std::string_view key) const {
  const auto* object = open<json::Object>("an object");
  if (object == nullptr) return member(key, nullptr);
  if (const json::Value* exact = object->find(key)) return member(key, exact);
  const auto* found = std::find_if(object->begin(), object->end(), [&](const json::Member& other) {
    return other.first.size() == key.size() && lower_case(other.first) == lower_case(key);
  });
  return member(key, found == object->end() ? nullptr : &found->second);
}

Field Field::operator|(const Field& alias) const {
  const bool blank = value_ == nullptr || (is_string() && value_->string()->empty());
  return blank && alias ? alias : *this;
}

Field::operator bool() const { return value_ != nullptr; }

const Field& Field::required() const {
  if (value_ == nullptr) refuse("is required");
  return *this;
}

bool Field::is_string() const { return value_ != nullptr && value_->string() != nullptr; }
bool Field::is_number() const { return value_ != nullptr && as_real(*value_); }
bool Field::is_boolean() const { return value_ != nullptr && value_->boolean() != nullptr; }
bool Field::is_list() const { return value_ != nullptr && value_->array() != nullptr; }
bool Field::is_object() const { return value_ != nullptr && value_->object() != nullptr; }

std::optional<std::string> Field::string() const {
  const auto* text = open<std::string>("a string");
  return text != nullptr ? std::optional(*text) : std::nullopt;
}

std::optional<bool> Field::boolean() const {
  const auto* flag = open<bool>("true or false");
  return flag != nullptr ? std::optional(*flag) : std::nullopt;
}

std::optional<double> Field::real(std::string_view kind) const {
  if (value_ == nullptr) return std::nullopt;
  return value_->integer() != nullptr ? static_cast<double>(*open<std::int64_t>(kind)) : *open<double>(kind);
}

std::optional<std::int64_t> Field::integer64() const {
  const std::optional<double> value = real("a whole number");
  if (!value) return std::nullopt;
  if (value_->integer() != nullptr) return *value_->integer();
  if (!(std::abs(*value) < 0x1p63)) refuse("is out of range");
  return static_cast<std::int64_t>(*value);
}

std::optional<int> Field::integer() const {
  const std::optional<std::int64_t> value = integer64();
  if (!value) return std::nullopt;
  if (!std::in_range<int>(*value)) refuse("is out of range");
  return static_cast<int>(*value);
}

std::optional<float> Field::number() const {
  const std::optional<double> value = real("a number");
  if (!value) return std::nullopt;
  if (!(std::abs(*value) <= std::numeric_limits<float>::max())) refuse("is out of range");
  return static_cast<float>(*value);
}

std::optional<json::Value> Field::whole() const {
  if (value_ == nullptr) return std::nullopt;
  document_->read.insert(value_);
  return *value_;
}

std::vector<Field> Field::items() const {
  std::vector<Field> fields;
  if (const auto* array = open<json::Array>("a list")) {
    fields.reserve(array->size());
    for (const json::Value& item : *array) {
      fields.push_back({document_, &item, fmt::format("{}[{}]", place_, fields.size())});
    }
  }
  return fields;
}

std::vector<Field> Field::one_or_many() const { return value_ == nullptr || is_list() ? items() : std::vector{*this}; }

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> fields;
  if (const auto* object = open<json::Object>("an object")) {
    for (const auto& [key, value] : *object) fields.emplace_back(key, member(key, &value));
  }
  return fields;
}

void Field::accept(const json::Value& harmless) const {
  if (value_ == nullptr) return;
  const std::optional<double> ours = as_real(*value_);
  const std::optional<double> theirs = as_real(harmless);
  const bool same = ours && theirs ? std::abs(*ours - *theirs) < 1e-6 : *value_ == harmless;
  if (same) document_->read.insert(value_);
}

void Field::refuse(std::string_view complaint) const {
  fail(Failure::usage, "{} {}", place_.empty() ? "the request" : place_, complaint);
}

std::vector<std::string> Field::unread() const {
  std::vector<std::string> places;
  document_->find_unread(document_->root, "", places);
  return places;
}

}  // namespace snug::api
