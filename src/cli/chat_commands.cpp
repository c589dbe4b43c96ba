#include "cli/chat_commands.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "cli/model_settings.h"
#include "cli/progress_display.h"
#include "cli/store_views.h"
#include "store/parameters.h"

namespace snug::cli {
namespace {

// Removes the first word, and returns it in lower case.
std::string take_word(std::string_view& text) {
  text = trimmed(text);
  const std::string_view word = text.substr(0, text.find_first_of(" \t\n"));
  text = trimmed(text.substr(word.size()));
  return lower_case(word);
}

std::string_view unquoted(std::string_view text, std::string_view quotes) {
  if (text.size() < 2 * quotes.size() || !text.starts_with(quotes) || !text.ends_with(quotes)) return text;
  return text.substr(quotes.size(), text.size() - 2 * quotes.size());
}

// Words, of which those in quotes may hold blanks.
std::vector<std::string_view> values_in(std::string_view text) {
  std::vector<std::string_view> values;
  while (!text.empty()) {
    const std::size_t quote = text.starts_with('"') ? text.find('"', 1) : std::string_view::npos;
    const std::string_view word =
        text.substr(0, quote == std::string_view::npos ? text.find_first_of(" \t\n") : quote + 1);
    values.push_back(unquoted(word, "\""));
    text = trimmed(text.substr(word.size()));
  }
  return values;
}

std::string set_parameter(std::string_view text, Options& options) {
  const std::string name = take_word(text);
  const std::vector<std::string_view> values = values_in(text);
  if (values.empty() || (values.size() > 1 && name != "stop")) fail("type /set parameter NAME VALUE");
  Options changed = options;
  if (name == "stop") changed.stop.clear();
  std::vector<store::Parameter> parameters;
  bool used = false;
  for (const std::string_view value : values) {
    parameters.push_back(store::checked_parameter(name, value));
    used = take_parameter(parameters.back(), changed);
  }
  store::override_parameters(changed.definition.parameters, parameters);
  options = std::move(changed);
  if (!used) return fmt::format("snug ignores {}, but /save keeps it.", name);
  if (name == "num_ctx" || name == "num_gpu")
    return fmt::format("{} takes effect when a model that you /save is loaded.", name);
  return fmt::format("{} is set.", name);
}

std::string set(std::string_view text, Conversation& conversation) {
  Options& options = conversation.options();
  const std::string what = take_word(text);
  if (what == "parameter") return set_parameter(text, options);
  if ((what == "verbose" || what == "quiet") && text.empty()) {
    options.verbose = what == "verbose";
    return options.verbose ? "Timings are shown." : "Timings are hidden.";
  }
  if (what == "format" || (what == "noformat" && text.empty())) {
    options.schema = what == "format" ? std::optional(read_format(text)) : std::nullopt;
    return options.schema ? "Answers are JSON." : "Answers are free text.";
  }
  if (what != "system" || text.empty())
    fail(
        "type /set system TEXT, /set parameter NAME VALUE, /set format json, /set noformat, /set verbose or /set "
        "quiet");
  if (conversation.is_raw()) fail("a chat without a template has no system message");
  options.definition.system = trimmed(unquoted(text, text.starts_with(triple_quotes) ? triple_quotes : "\""));
  options.system = options.definition.system;
  return "The system message is set.";
}

std::string show(std::string_view text, Conversation& conversation) {
  constexpr auto parts = std::to_array<std::pair<std::string_view, Part>>({{"info", Part::summary},
                                                                           {"license", Part::license},
                                                                           {"modelfile", Part::modelfile},
                                                                           {"parameters", Part::parameters},
                                                                           {"system", Part::system},
                                                                           {"template", Part::chat_template}});
  for (const auto& [name, part] : parts) {
    if (name != lower_case(text)) continue;
    store::Description model = conversation.describe();
    model.definition = conversation.options().definition;
    const std::string view = show_view(model, part);
    return view.empty() ? "There is none." : view.substr(0, view.find_last_not_of('\n') + 1);
  }
  fail("type /show and one of info, license, modelfile, parameters, system and template");
}

std::string save(std::string_view name, Conversation& conversation, Console& console) {
  if (name.empty()) fail("type /save NAME");
  store::Definition definition = conversation.options().definition;
  // Those of a raw chat would not be read back.
  if (!conversation.is_raw()) {
    for (const chat::Message& turn : conversation.turns()) definition.messages.push_back({turn.role, turn.content});
  }
  ProgressDisplay progress(console, Unit::bytes);
  conversation.save(name, definition, [&](std::string_view step, std::uint64_t done, std::uint64_t total) {
    if (os::InterruptCatcher::take()) fail("nothing was saved");
    progress.update(step, done, total);
  });
  return fmt::format("Saved as {}{}.", name, conversation.is_raw() ? ", without the conversation, which is raw" : "");
}

}  // namespace

bool run_chat_command(std::string_view typed, Conversation& conversation, Console& console) {
  const std::string command = take_word(typed);
  if (command == "/set") {
    console.note(set(typed, conversation) + "\n");
  } else if (command == "/show") {
    console.note(show(typed, conversation) + "\n");
  } else if (command == "/save") {
    console.note(save(typed, conversation, console) + "\n");
  } else {
    return false;
  }
  return true;
}

bool is_unfinished_setting(std::string_view typed) {
  return take_word(typed) == "/set" && take_word(typed) == "system" && typed.starts_with(triple_quotes) &&
         typed.find(triple_quotes, triple_quotes.size()) == std::string_view::npos;
}

}  // namespace snug::cli
