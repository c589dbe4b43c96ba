// libFuzzer's entry points. FUZZ_TARGET names the target.
#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>
#include <random>

#include "base/error.h"
#include "json/value.h"
#include "targets.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* bytes, std::size_t size, std::size_t max_size);

namespace snug::fuzz {
namespace {

Target chosen_target = nullptr;

std::string mutated_text(std::string text) {
  const std::size_t size = text.size();
  text.resize(size + 64);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

void list_values(json::Value& value, std::vector<json::Value*>& all) {
  all.push_back(&value);
  if (auto* array = std::get_if<json::Array>(&value.variant())) {
    for (json::Value& item : *array) list_values(item, all);
  } else if (value.object() != nullptr) {
    for (const json::Member& member : *value.object()) list_values(const_cast<json::Value&>(member.second), all);
  }
}

// Most changes to its bytes would leave no JSON, and so test only its library.
void change_one_value(json::Value& document, std::mt19937& random) {
  static const json::Value odd =
      json::parse(R"([null, true, false, 0, 1, -1, 2, 3, 64, 0.5, 1e-300, -1e30, 1e300, 65536,
      2147483647, -2147483648, 4294967296, 9223372036854775807, -9223372036854775808, "", "a", [], [1], {}])");
  std::vector<json::Value*> all;
  list_values(document, all);
  json::Value& value = *all[random() % all.size()];
  json::Value other = random() % 2 == 0 ? *all[random() % all.size()] : (*odd.array())[random() % odd.array()->size()];
  json::Value::Variant& held = value.variant();
  const bool keeps_kind = random() % 4 != 0;
  if (keeps_kind && value.string() != nullptr) {
    value = mutated_text(random() % 2 == 0 ? *value.string() : "");
  } else if (keeps_kind && value.object() != nullptr) {
    std::get<json::Object>(held).set(mutated_text(""), std::move(other));
  } else if (keeps_kind && value.array() != nullptr) {
    std::get<json::Array>(held).push_back(std::move(other));
  } else {
    value = std::move(other);
  }
}

// Empty if the part that it picks is no JSON.
std::string with_changed_json(std::string_view input, std::mt19937& random) {
  std::vector<std::string_view> parts = parts_of(input, 1);
  std::string_view& part = parts[random() % parts.size()];
  if (!part.starts_with('{') && !part.starts_with('[')) return "";
  try {
    json::Value document = json::parse(part);
    change_one_value(document, random);
    const std::string text = json::dump(document);
    part = text;
    return fmt::format("{}", fmt::join(parts, border));
  } catch (const Error&) {
    return "";
  }
}

}  // namespace
}  // namespace snug::fuzz

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  snug::fuzz::serve_if_started_by_snug({*argv, static_cast<std::size_t>(*argc)});
  const char* name = std::getenv("FUZZ_TARGET");
  snug::fuzz::chosen_target = snug::fuzz::target_named(name == nullptr ? "" : name);
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* bytes, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  std::mt19937 random(seed);
  char* text = reinterpret_cast<char*>(bytes);
  const std::string changed = random() % 8 == 0 ? "" : snug::fuzz::with_changed_json({text, size}, random);
  if (changed.empty() || changed.size() > max_size) return LLVMFuzzerMutate(bytes, size, max_size);
  return changed.copy(text, changed.size());
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  snug::fuzz::accepts(snug::fuzz::chosen_target, {reinterpret_cast<const char*>(bytes), size});
  return 0;
}
