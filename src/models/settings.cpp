#include "models/settings.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace snug::models {

int Settings::count(std::string_view key, int most, std::optional<int> fallback) const {
  const std::string name = full_key(key);
  const std::optional<std::int64_t> value = metadata_->integer(name);
  if (value.value_or(0) == 0 && fallback) return *fallback;
  if (!value) fail("the model's file lacks the setting {}", name);
  if (*value < 1 || *value > most) fail("the model's {} is {}, and must be from 1 to {}", name, *value, most);
  return static_cast<int>(*value);
}

int Settings::largest_count(std::string_view key, int most, int fallback) const {
  const std::string name = full_key(key);
  if (!metadata_->is_array(name)) return count(key, most, fallback);
  const std::vector<std::int32_t> counts = metadata_->integers(name).value_or(std::vector<std::int32_t>());
  const int largest = counts.empty() ? 0 : std::ranges::max(counts);
  if (largest < 1 || largest > most)
    fail("the model's {} goes up to {}, and must be from 1 to {}", name, largest, most);
  return largest;
}

float Settings::positive(std::string_view key, std::optional<float> fallback) const {
  const std::string name = full_key(key);
  const std::optional<double> value = metadata_->number(name);
  if (value.value_or(0) == 0 && fallback) return *fallback;
  if (!value) fail("the model's file lacks the setting {}", name);
  const bool sound = *value >= std::numeric_limits<float>::min() && *value <= std::numeric_limits<float>::max();
  if (!sound) fail("the model's {} is {}, and must be a number above 0", name, *value);
  return static_cast<float>(*value);
}

std::vector<bool> Settings::flags(std::string_view key) const {
  const std::string name = full_key(key);
  if (!metadata_->is_array(name)) return {};
  const gguf::Value& value = metadata_->entries().at(name);
  if (value.type == gguf::ValueType::boolean) return {value.bytes.begin(), value.bytes.end()};
  const auto numbers = metadata_->integers(name).value_or(std::vector<std::int32_t>());
  return {numbers.begin(), numbers.end()};
}

std::vector<std::int32_t> Settings::integers(std::string_view key) const {
  return metadata_->integers(full_key(key)).value_or(std::vector<std::int32_t>());
}

std::string_view Settings::text(std::string_view key, std::string_view fallback) const {
  return metadata_->text(full_key(key)).value_or(fallback);
}

}  // namespace snug::models
