// A reply, and its parts in the forms that C reads without a JSON parser.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "library/messages.h"

namespace snug::library {

// What the readers give lasts as long as the event. The JSON is parsed only if one of them needs it.
class Event {
 public:
  explicit Event(Reply reply = {.kind = SNUG_WAITING}) : reply_(std::move(reply)) {}

  snug_status status() const { return reply_.kind; }
  const std::string& json() const { return reply_.json; }
  const std::string& text();
  std::span<const std::int32_t> tokens();
  std::span<const float> vector(std::size_t input);

 private:
  const json::Value& document();

  Reply reply_;
  std::optional<json::Value> document_;
  std::vector<std::int32_t> tokens_;
  std::vector<std::vector<float>> vectors_;
};

}  // namespace snug::library
