// A repository's JSON files, bounded in size and held compactly: a tokenizer has a million values.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace snug::store::convert {

// A value within a document, which it keeps alive. One that is null or missing is absent, and so are its members.
// Asking for a kind that the value is not throws an Error that names the file and the key.
class Json {
 public:
  struct Document;

  enum class Root { object, array };

  Json() = default;
  static Json parse(std::string_view text, std::string file, Root root = Root::object);

  explicit operator bool() const;
  bool is_text() const;
  bool is_array() const;

  // Takes time in proportion to the members. `key` must outlive the result.
  Json operator[](std::string_view key) const;
  Json otherwise(const Json& other) const { return *this ? *this : other; }

  std::vector<Json> children() const;  // of an array or an object
  std::string_view key() const { return key_; }

  std::string_view text() const;
  std::string_view text_or(std::string_view fallback) const { return *this ? text() : fallback; }
  bool boolean_or(bool fallback) const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  double number() const;
  double positive() const;  // a number that a float can hold
  double positive_or(double fallback) const { return *this ? positive() : fallback; }

  // Throws "config.json: "KEY" PROBLEM".
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  std::shared_ptr<const Document> document_;
  std::string_view key_;  // an element has its array's
  std::uint32_t node_ = 0;
};

}  // namespace snug::store::convert
