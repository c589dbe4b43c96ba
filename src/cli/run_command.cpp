#include <fmt/format.h>

#include "base/strings.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/image_paths.h"
#include "cli/input.h"
#include "cli/interactive_chat.h"
#include "cli/json_output.h"
#include "os/site.h"
#include "os/terminal.h"
#include "scheduler/ranks.h"
#include "service/request.h"
#include "text/unicode.h"

namespace snug::cli {
namespace {

std::string read_piped_text(Console& console) {
  std::string text = without_utf16(read_standard_input());
  if (text.find('\0') != std::string::npos) {
    fail(
        "the piped input is not UTF-8 text: it has zero bytes, as binary files do, and UTF-16 without a byte order "
        "mark");
  }
  if (const std::size_t valid = text::valid_prefix_size(text); valid < text.size()) {
    console.warn(fmt::format("byte {} of the piped input is not UTF-8, so the model may misread the text", valid + 1));
  }
  text.erase(0, text.size() - without_byte_order_mark(text).size());
  return text;
}

// A file gives the same message whichever system saved it, and however many blank lines follow its text.
std::string as_message(std::string_view piped, std::string_view words) {
  std::string message = text::replaced(text::without_trailing_white_space(piped), "\r\n", "\n");
  if (!message.empty() && !words.empty()) message += "\n\n";
  return message.append(words);
}

// Where mpirun's own input cannot be seen, a person is taken to be there if it stays silent.
bool is_typed(const Options& options, Console& console) {
  if (options.wishes.hosts.gateway.empty()) return os::is_terminal(os::Stream::input);
  if (const std::optional<bool> known = scheduler::mpirun_reads_terminal()) return *known;
  if (os::input_comes_within(std::chrono::seconds(1))) return false;
  console.note("Nothing was piped in within a second, so stdin is taken to be a terminal.");
  return true;
}

void answer_once(const Options& options, Console& console, const Prompt& prompt) {
  try {
    const Answer answer = converse(options, console, prompt)->ask(prompt);
    if (options.json) console.print(json_line(answer));
  } catch (const service::TooLong& error) {
    fail("{}: shorten it, or ask for more with --ctx", error.what());
  }
}

}  // namespace

void run_command(const Options& options, Console& console) {
  const bool typing = is_typed(options, console);
  const bool has_words = !options.prompt_words.empty();
  if (typing && !has_words) {
    if (options.json) fail(Failure::usage, "--json needs a prompt, as an argument or on stdin");
    chat_interactively(options, console);
    return;
  }
  const std::string piped = typing ? "" : read_piped_text(console);
  if (piped.empty() && !has_words) {
    fail(Failure::usage, "there is no prompt: give one as an argument or on stdin, or start a chat from a terminal");
  }
  std::string words = fmt::format("{}", fmt::join(options.prompt_words, " "));
  std::vector<std::string> images = take_images(words, console);
  answer_once(options, console,
              {.message = as_message(piped, words), .raw = piped + words, .images = std::move(images)});
}

}  // namespace snug::cli
