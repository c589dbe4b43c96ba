// A GGUF file's keys and values.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snug::gguf {

static_assert(std::endian::native == std::endian::little, "values and weights are used as they lie in the file");

// The values are GGUF's.
enum class ValueType : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, text, array, u64, i64, f64 };

// The bytes in one number or boolean, and 0 for any other type.
std::size_t width(ValueType type);

// One element or an array of them, all in one buffer.
struct Value {
  ValueType type = ValueType::u8;  // of the elements
  bool is_array = false;
  std::string bytes;
  std::vector<std::uint32_t> text_ends;  // where in `bytes` each text ends

  std::size_t count() const;
  std::string_view text(std::size_t index) const;
};

// A getter returns nothing when the key is absent, and throws an Error that names the key when it is of another kind.
// Views live as long as the Metadata, or until their key is set again.
class Metadata {
 public:
  using Entries = std::map<std::string, Value, std::less<>>;

  bool contains(std::string_view key) const;
  bool is_array(std::string_view key) const;

  std::optional<std::int64_t> integer(std::string_view key) const;  // of any width
  std::optional<double> number(std::string_view key) const;         // a float or an integer
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string_view> text(std::string_view key) const;

  std::optional<std::vector<std::int32_t>> integers(std::string_view key) const;
  std::optional<std::vector<float>> numbers(std::string_view key) const;
  std::optional<std::vector<std::string_view>> texts(std::string_view key) const;

  void set(std::string_view key, bool value);
  void set(std::string_view key, std::uint32_t value);
  void set(std::string_view key, std::int32_t value);
  void set(std::string_view key, float value);
  void set(std::string_view key, std::string_view value);
  void set(std::string_view key, const char* value) { set(key, std::string_view(value)); }
  void set(std::string_view key, const std::vector<std::int32_t>& values);
  void set(std::string_view key, const std::vector<float>& values);
  void set(std::string_view key, const std::vector<std::string>& values);
  void set_value(std::string_view key, Value value);

  const Entries& entries() const { return entries_; }

 private:
  Entries entries_;
};

}  // namespace snug::gguf
