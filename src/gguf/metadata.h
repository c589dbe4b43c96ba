// A GGUF file's keys and values.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace snug::gguf {

// A getter returns nothing when the key is absent, and throws an Error that names the key when it is of another kind.
// Views live as long as the Metadata.
class Metadata {
 public:
  bool contains(std::string_view key) const;

  std::optional<std::int64_t> integer(std::string_view key) const;  // of any width
  std::optional<double> number(std::string_view key) const;         // a float or an integer
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string_view> text(std::string_view key) const;

  std::optional<std::vector<std::int32_t>> integers(std::string_view key) const;
  std::optional<std::vector<float>> numbers(std::string_view key) const;
  std::optional<std::vector<std::string_view>> texts(std::string_view key) const;
};

}  // namespace snug::gguf
