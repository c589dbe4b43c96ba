#include "cli/library_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "cli/environment.h"

namespace snug::cli {
namespace {

constexpr auto library_flags = std::to_array<std::string_view>(
    {"ctx", "parallel", "memory", "threads", "min-speed", "kv-type", "devices", "gpu-memory", "gpu-layers", "draft",
     "draft-tokens", "lora", "lora-scaled", "mmproj", "models", "insecure", "verbose"});

// As it would be typed after the flag.
std::string flag_text(const json::Value& value) {
  if (value.string() != nullptr) return *value.string();
  if (value.array() == nullptr) return json::dump(value);
  std::vector<std::string> items;
  for (const json::Value& item : *value.array()) items.push_back(flag_text(item));
  return fmt::format("{}", fmt::join(items, ","));
}

const Setting& setting_of_run(const std::vector<SettingGroup>& groups, std::string_view name) {
  const Setting* found = nullptr;
  for (const SettingGroup& group : groups) {
    if (std::ranges::count(group.commands, Command::run) == 0) continue;
    const auto setting = std::ranges::find(group.settings, name, &Setting::name);
    if (setting != group.settings.end()) found = &*setting;
  }
  SNUG_ASSERT(found != nullptr);
  return *found;
}

json::Object parse_settings(std::string_view text) {
  try {
    const json::Value given = json::parse(text);
    if (given.object() == nullptr) fail("they are {}, and must be an object", given.kind());
    return *given.object();
  } catch (const Error& error) {
    fail(Failure::usage, "the settings: {}", error.what());
  }
}

}  // namespace

LibrarySettings read_library_settings(std::string_view model, std::string_view json) {
  if (trimmed(model).empty()) fail(Failure::usage, "the model's name is empty");
  LibrarySettings settings{.options = {.command = Command::serve, .model = std::string(model)}};
  Options& options = settings.options;
  const std::vector<SettingGroup> groups = declare_settings(options);
  for (const auto& [key, value] : parse_settings(json)) {
    std::string flag = lower_case(key);
    std::ranges::replace(flag, '_', '-');
    if (flag != "pull" && std::ranges::count(library_flags, flag) == 0) {
      fail(Failure::usage, "{:?} is not a setting: they are {}, pull", key, fmt::join(library_flags, ", "));
    }
    if (value.is_null()) continue;
    if (flag == "pull" && value.boolean() == nullptr) fail(Failure::usage, "pull must be true or false");
    if (flag == "pull") {
      settings.pulls = *value.boolean();
    } else {
      take_setting(setting_of_run(groups, flag), key, flag_text(value), options);
    }
  }
  for (const std::string_view flag : library_flags) {
    const Setting& setting = setting_of_run(groups, flag);
    const std::string_view text = environment_value(setting.variable().c_str());
    if (text.empty() || options.given.contains(flag)) continue;
    take_setting(setting, setting.variable(), text, options);
  }
  options.serve.keep_alive = std::chrono::seconds(-1);
  settle(options);
  return settings;
}

}  // namespace snug::cli
