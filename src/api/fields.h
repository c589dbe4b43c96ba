// Reads a request's JSON, names the place of each fault, and knows which fields nobody has read.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "json/value.h"

namespace snug::api {

// A place in a document, which may hold nothing. Null counts as nothing, and keys ignore letter case.
// The readers give nothing for nothing, and throw Failure::usage for a value of another kind or out of range.
class Field {
 public:
  explicit Field(json::Value document);

  Field operator[](std::string_view key) const;
  Field operator|(const Field& alias) const;  // the first that holds something other than ""
  explicit operator bool() const;
  const Field& required() const;

  bool is_string() const;
  bool is_number() const;
  bool is_boolean() const;
  bool is_list() const;
  bool is_object() const;

  std::optional<std::string> string() const;
  std::optional<bool> boolean() const;
  std::optional<int> integer() const;  // drops a fraction, as Ollama does
  std::optional<std::int64_t> integer64() const;
  std::optional<float> number() const;
  std::optional<json::Value> whole() const;  // all of it then counts as read
  std::vector<Field> items() const;
  std::vector<Field> one_or_many() const;
  std::vector<std::pair<std::string, Field>> members() const;

  // Counts as reading it only if it holds this value, which asks for nothing that snug does not do.
  void accept(const json::Value& harmless) const;

  // Throws Failure::usage: this place, as in "messages[2].role", and then `complaint`.
  [[noreturn]] void refuse(std::string_view complaint) const;

  // The places in the whole document that hold something that was never read, each kind once: "messages[].name".
  // Only the readers count as reading. Empty strings, lists and objects are not named. At most 32 are.
  std::vector<std::string> unread() const;

 private:
  struct Document;
  Field(std::shared_ptr<Document> document, const json::Value* value, std::string place);
  Field member(std::string_view key, const json::Value* value) const;
  template <typename T>
  const T* open(std::string_view kind) const;
  std::optional<double> real(std::string_view kind) const;

  std::shared_ptr<Document> document_;
  const json::Value* value_ = nullptr;
  std::string place_;
};

// Counts as read a field that changes no answer, whatever it holds: a label, or a hint to a cache.
inline void pass_over(const Field& field) { static_cast<void>(field.whole()); }

inline std::string required_string(const Field& field) { return *field.required().string(); }

}  // namespace snug::api
