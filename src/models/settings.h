// A family's settings from the file's metadata, each checked as it is read.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"

namespace snug::models {

// Keys are given without the family's prefix. One that is absent is an error unless there is a fallback.
class Settings {
 public:
  static constexpr int most_layers = 1024;
  static constexpr int most_experts_used = 64;
  static constexpr int most_heads = 1024;
  static constexpr int most_width = 1 << 20;
  static constexpr int most_vocabulary = 1 << 22;
  static constexpr int most_context = 1 << 24;

  Settings(const gguf::Metadata& metadata, std::string_view family) : metadata_(&metadata), family_(family) {}

  // From 1 to `most`. Where there is a fallback, 0 stands for it.
  int count(std::string_view key, int most, std::optional<int> fallback = {}) const;

  // The same, where the file may give one for each layer.
  int largest_count(std::string_view key, int most, int fallback) const;

  // Finite and above 0. Where there is a fallback, 0 stands for it.
  float positive(std::string_view key, std::optional<float> fallback = {}) const;

  std::int64_t code(std::string_view key) const { return metadata_->integer(full_key(key)).value_or(0); }
  bool flag(std::string_view key, bool fallback) const { return metadata_->boolean(full_key(key)).value_or(fallback); }
  std::vector<bool> flags(std::string_view key) const;             // none unless the setting is an array
  std::vector<std::int32_t> integers(std::string_view key) const;  // none if it is absent
  std::string_view text(std::string_view key, std::string_view fallback) const;

  std::string full_key(std::string_view key) const { return family_ + "." + std::string(key); }

 private:
  const gguf::Metadata* metadata_;
  std::string family_;
};

}  // namespace snug::models
