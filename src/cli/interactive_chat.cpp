#include "cli/interactive_chat.h"

#include "base/strings.h"
#include "cli/chat_commands.h"
#include "cli/conversation.h"
#include "cli/image_paths.h"
#include "cli/line_editor.h"
#include "os/conventions.h"
#include "os/terminal.h"
#include "service/request.h"

namespace snug::cli {
namespace {

constexpr std::string_view chat_help = R"(  /clear     Forget the conversation
  /set       Change a setting: system TEXT, parameter NAME VALUE, format json, noformat, verbose or quiet
  /show      Show the model's info, license, modelfile, parameters, system or template
  /save NAME Keep the model, its settings and the conversation under this name
  /bye       Leave, as Ctrl-D does
  /?         Show this help

  """        Begin and end a message of several lines{}
  ./cat.png  The path of an image shows it to a model that reads images
  Up, Down   Bring back earlier messages, and {} searches them
  Ctrl-C     Stop the answer, or drop what you have typed
)";

bool is_quoted(std::string_view text) { return trimmed(text).starts_with(triple_quotes); }

bool is_unfinished(std::string_view text) {
  return is_quoted(text) && trimmed(text).find(triple_quotes, triple_quotes.size()) == std::string_view::npos;
}

std::string message_in(std::string_view typed) {
  std::string_view text = trimmed(typed);
  if (!is_quoted(text) || text.size() < 2 * triple_quotes.size() || !text.ends_with(triple_quotes))
    return std::string(typed);
  text = text.substr(triple_quotes.size(), text.size() - 2 * triple_quotes.size());
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  return std::string(text);
}

// Returns "" for a message, which may well start with a path such as /etc/hosts.
std::string command_in(std::string_view typed) {
  const std::string text = lower_case(trimmed(typed));
  for (const char* with_argument : {"/?", "/help", "/load"}) {
    if (text.starts_with(fmt::format("{} ", with_argument))) return with_argument;
  }
  const bool is_word = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos;
  return text.starts_with('/') && is_word ? text : "";
}

// One line, or all from one """ to the next.
Typed read_entry(LineEditor& editor) {
  Typed entry = editor.read(">>> ");
  while (entry.key == Key::enter && (is_unfinished(entry.text) || is_unfinished_setting(entry.text))) {
    const Typed more = editor.read("... ");
    entry.key = more.key == Key::enter ? Key::enter : Key::interrupt;
    entry.text += "\n" + more.text;
  }
  return entry;
}

// Returns whether it was /set, /show or /save.
bool obey(const std::string& typed, Conversation& conversation, Console& console) {
  try {
    return run_chat_command(typed, conversation, console);
  } catch (const Error& error) {
    console.note(fmt::format("Error: {}\n", error.what()));
    return true;
  }
}

void send(std::string message, Conversation& conversation, Console& console) {
  try {
    std::vector<std::string> images = take_images(message, console);
    if (conversation.ask({.message = message, .raw = message, .images = std::move(images)}).ending ==
        Ending::context_full) {
      console.note("Type /clear to start a new conversation.");
    }
  } catch (const service::TooLong& error) {
    console.note(
        fmt::format("Error: {}.\nThe message was not sent, and Up brings it back. Shorten it, {}or start snug "
                    "with a larger --ctx.",
                    error.what(), conversation.empty() ? "" : "forget the conversation with /clear, "));
  } catch (const Error& error) {
    console.note(
        fmt::format("Error: {}\nThe conversation is as it was, and Up brings the message back.", error.what()));
  }
  console.note("");
}

}  // namespace

void chat_interactively(const Options& options, Console& console) {
  const std::unique_ptr<Conversation> opened = converse(options, console);
  Conversation& conversation = *opened;
  LineEditor editor;
  const os::InterruptCatcher catcher;
  console.note("Send a message. /? shows help, and Ctrl-D leaves.");
  for (;;) {
    const Typed entry = read_entry(editor);
    if (entry.key == Key::end) return;
    if (entry.key == Key::interrupt && entry.text.empty()) console.note("Use Ctrl-D or /bye to leave.");
    if (entry.key == Key::interrupt || trimmed(message_in(entry.text)).empty()) continue;

    const std::string command = command_in(entry.text);
    if (obey(entry.text, conversation, console)) {
      editor.remember(entry.text);
    } else if (command.empty()) {
      editor.remember(entry.text);
      send(message_in(entry.text), conversation, console);
    } else if (command == "/bye" || command == "/exit") {
      return;
    } else if (command == "/clear") {
      conversation.clear();
      console.note("The conversation is forgotten.\n");
    } else if (command == "/?" || command == "/help") {
      console.note(fmt::format(chat_help, os::is_windows ? ", also a pasted one" : "; pasted text needs none",
                               os::is_windows ? "F8" : "Ctrl-R"));
    } else {
      console.note(fmt::format("Unknown command {}. Type /? for help.\n", command));
    }
  }
}

}  // namespace snug::cli
