#include "cli/store_views.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/strings.h"
#include "cli/console.h"
#include "store/modelfile.h"
#include "store/views.h"

namespace snug::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string table(const Rows& rows, std::string_view indent) {
  std::vector<std::size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += indent;
    for (std::size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:{}}", row[i], widths[i] + 4);
    text += row.back() + "\n";
  }
  return printable(text);
}

// In thousands, as Ollama's `list` and `ps` give it.
std::string decimal_size(Bytes bytes) {
  constexpr std::array units = {"B", "KB", "MB", "GB", "TB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1000 && unit + 1 < units.size(); ++unit) value /= 1000;
  if (value < 10 && value != std::trunc(value)) return fmt::format("{:.1f} {}", value, units.at(unit));
  return fmt::format("{:.0f} {}", std::trunc(value), units.at(unit));
}

std::string rough_duration(std::int64_t seconds) {
  const std::int64_t hours = (seconds + 1800) / 3600;
  const std::int64_t days = hours / 24;
  if (seconds < 1) return "Less than a second";
  if (seconds < 60) return fmt::format("{} second{}", seconds, seconds == 1 ? "" : "s");
  if (seconds < 120) return "About a minute";
  if (seconds < 3600) return fmt::format("{} minutes", seconds / 60);
  if (hours == 1) return "About an hour";
  if (days < 2) return fmt::format("{} hours", hours);
  if (days < 14) return fmt::format("{} days", days);
  if (days < 60) return fmt::format("{} weeks", days / 7);
  return days < 730 ? fmt::format("{} months", days / 30) : fmt::format("{} years", days / 365);
}

// The first two lines that are not blank.
Rows opening(std::string_view text) {
  Rows rows;
  for (text = trimmed(text); !text.empty() && rows.size() < 2;) {
    const std::string_view line = text.substr(0, text.find('\n'));
    rows.push_back({std::string(trimmed(line))});
    text = trimmed(text.substr(line.size()));
  }
  if (!text.empty()) rows.push_back({"..."});
  return rows;
}

Rows parameter_rows(const store::Definition& definition) {
  Rows rows;
  for (const store::Parameter& parameter : definition.parameters) {
    rows.push_back({parameter.name, store::shown_value(parameter)});
  }
  return rows;
}

std::string summary(const store::Description& model) {
  const auto section = [](std::string_view title, const Rows& rows) {
    return rows.empty() ? "" : fmt::format("  {}\n{}\n", title, table(rows, "    "));
  };
  Rows facts = {{"architecture", model.details.family}, {"parameters", model.details.parameter_size}};
  if (model.context_length > 0) facts.push_back({"context length", std::to_string(model.context_length)});
  if (model.embedding_length > 0) facts.push_back({"embedding length", std::to_string(model.embedding_length)});
  facts.push_back({"quantization", model.details.quantization});
  if (!model.adapters.empty()) facts.push_back({"adapters", std::to_string(model.adapters.size())});
  return section("Model", facts) + section("Parameters", parameter_rows(model.definition)) +
         section("System", opening(model.definition.system.value_or(""))) +
         section("License", opening(store::license_text(model.definition)));
}

}  // namespace

std::string list_view(std::span<const store::Entry> entries, std::chrono::system_clock::time_point now) {
  Rows rows = {{"NAME", "ID", "SIZE", "MODIFIED"}};
  for (const store::Entry& entry : entries) {
    const std::int64_t age = std::chrono::duration_cast<std::chrono::seconds>(now - entry.modified).count();
    rows.push_back({entry.name, entry.digest.substr(0, 12), decimal_size(entry.size),
                    rough_duration(std::abs(age)) + (age < 0 ? " from now" : " ago")});
  }
  return table(rows, "");
}

std::string ps_view(std::span<const RunningModel> models, std::chrono::sys_seconds now) {
  Rows rows = {{"NAME", "ID", "SIZE", "PROCESSOR", "CONTEXT", "UNTIL"}};
  for (const RunningModel& model : models) {
    const Bytes share = model.size_on_cards * 100 / std::max<Bytes>(model.size, 1);
    std::string processor = fmt::format("{}%/{}% CPU/GPU", 100 - share, share);
    if (share == 0 || share >= 100) processor = share == 0 ? "100% CPU" : "100% GPU";
    const std::chrono::seconds left = model.expires - now;
    std::string until = left.count() < 0 ? "Stopping..." : rough_duration(left.count()) + " from now";
    if (left > std::chrono::years(20)) until = "Forever";
    rows.push_back({model.name, model.digest.substr(0, 12), decimal_size(model.size), processor,
                    std::to_string(model.context), until});
  }
  return table(rows, "");
}

std::string show_view(const store::Description& model, Part part) {
  const store::Definition& definition = model.definition;
  std::string text;
  switch (part) {
    case Part::summary:
      return summary(model);
    case Part::modelfile:
      return store::format_modelfile(model);
    case Part::chat_template:
      return store::template_text(model);
    case Part::parameters:
      text = store::parameters_text(definition);
      break;
    case Part::system:
      return definition.system.value_or("");
    case Part::license:
      text = store::license_text(definition);
      break;
  }
  return text.empty() ? text : text + "\n";
}

}  // namespace snug::cli
