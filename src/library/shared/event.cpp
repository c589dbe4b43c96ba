#include "library/shared/event.h"

#include <utility>

namespace snug::library {
namespace {

std::span<const json::Value> list_in(const json::Value& object, std::string_view key) {
  const json::Value* list = object.find(key);
  return list != nullptr && list->array() != nullptr ? *list->array() : std::span<const json::Value>();
}

template <typename Number>
std::vector<Number> numbers_in(const json::Value& object, std::string_view key) {
  std::vector<Number> numbers;
  for (const json::Value& item : list_in(object, key)) {
    numbers.push_back(item.real() ? static_cast<Number>(*item.real()) : static_cast<Number>(*item.integer()));
  }
  return numbers;
}

}  // namespace

const json::Value& Event::document() {
  if (!document_) document_ = json::parse(reply_.json, {.values = reply_.json.size()});
  return *document_;
}

const std::string& Event::text() {
  if (!reply_.bytes.empty()) return reply_.bytes;
  for (const json::Value& choice : list_in(document(), "choices")) {
    if (*choice.find("index") != json::Value(0)) continue;
    const json::Value* message = choice.find("delta") ? choice.find("delta") : choice.find("message");
    const json::Value* text = message != nullptr ? message->find("content") : choice.find("text");
    if (text != nullptr && text->string() != nullptr) return *text->string();
  }
  return reply_.bytes;
}

std::span<const std::int32_t> Event::tokens() {
  if (tokens_.empty()) tokens_ = numbers_in<std::int32_t>(document(), "tokens");
  return tokens_;
}

std::span<const float> Event::vector(std::size_t input) {
  const std::span<const json::Value> data = list_in(document(), "data");
  if (input >= data.size()) return {};
  vectors_.resize(data.size());
  if (vectors_[input].empty()) vectors_[input] = numbers_in<float>(data[input], "embedding");
  return vectors_[input];
}

}  // namespace snug::library
