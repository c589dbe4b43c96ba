#include <fmt/format.h>

#include <string_view>

#include "cli/manual/synopsis.h"

namespace snug::cli::manual {
namespace {

constexpr std::string_view opening = R"(.SH NAME
snug \- run language models within the memory that you have
.SH SYNOPSIS
.B snug
.I COMMAND
.RI [ FLAG ...]
.RI [ ARGUMENT ...]
.br
.B snug help
.RI [ COMMAND ]
.br
.B snug \-\-version
.SH DESCRIPTION
snug runs and serves GGUF models.
It plans every byte before it loads, fits a model across GPUs, RAM and disk by itself,
and finishes the answer when an allocation fails or its worker is killed.
Results go to standard output, and progress, warnings and errors to standard error.
.SH COMMANDS
)";

constexpr std::string_view closing = R"(.SH ENVIRONMENT
Each flag, but for those that choose what
.B show
prints and for
.BR \-\-model ,
has a variable:
.B \-\-min\-speed
is
.BR SNUG_MIN_SPEED .
The flag wins.
.TP
.BR OLLAMA_HOST ", " OLLAMA_MODELS
The server's address and the store, where snug's own flag and variable are not given.
.TP
.B HF_TOKEN
The token for Hugging Face.
.TP
.B SNUG_GPU_LOG
A file for ggml's log, which tells why a card is not found.
.SH FILES
.TP
.I \(ti/.ollama/models
The store, which Ollama can share.
.TP
.I \(ti/.cache/snug
What snug has measured of this machine.
.TP
.I /etc/default/snug
Variables for the systemd unit
.BR snug.service ,
whose store is
.IR /var/lib/snug/models .
.SH EXIT STATUS
0 when done, 1 after a failure, 2 for wrong usage, and 3 if the model does not fit.
.SH EXAMPLES
.EX
snug run hf.co/HuggingFaceTB/SmolLM2\-135M\-Instruct:Q8_0 Hello
snug plan model.gguf \-\-memory 2G
snug serve
.EE
.SH SEE ALSO
The whole manual is in
.IR share/doc/snug/docs ,
under the prefix where snug is installed.
)";

std::string roff(std::string_view text) {
  std::string result = text.starts_with('.') || text.starts_with('\'') ? "\\&" : "";
  for (const char c : text) {
    if (c == '\\') {
      result += "\\e";
    } else if (c == '-') {
      result += "\\-";
    } else {
      result += c;
    }
  }
  return result;
}

std::string usage_line(const Command& command) {
  std::string line = fmt::format(R"(\fBsnug {}\fR)", fmt::join(command.names, R"(\fR|\fB)"));
  if (!command.flags.empty()) line += R"( [\fIFLAG\fR...])";
  for (const Argument& argument : command.arguments) {
    const std::string word = fmt::format(R"(\fI{}\fR{})", argument.name, argument.repeats ? "..." : "");
    line += argument.required ? " " + word : " [" + word + "]";
  }
  return line;
}

std::string flag_entry(const Flag& flag) {
  std::string entry = ".TP\n";
  if (!flag.letter.empty()) entry += fmt::format(R"(\fB\-{}\fR, )", flag.letter);
  entry += fmt::format(R"(\fB\-\-{}\fR)", roff(flag.name));
  if (!flag.placeholder.empty()) entry += fmt::format(R"( \fI{}\fR)", roff(flag.placeholder));
  entry += fmt::format("\n{}.\n", roff(flag.help));
  if (!flag.default_text.empty()) entry += fmt::format("The default is {}.\n", roff(flag.default_text));
  return entry;
}

std::string command_section(const Command& command) {
  std::string section =
      fmt::format(".SS {}\n{}\n.PP\n{}.\n", command.names[0], usage_line(command), roff(command.help));
  for (const Argument& argument : command.arguments) {
    section += fmt::format(".TP\n.I {}\n{}\n", argument.name, roff(argument.help));
  }
  std::string_view group;
  for (const Flag& flag : command.flags) {
    if (flag.group != group) section += fmt::format(".PP\n{}:\n", roff(flag.group));
    group = flag.group;
    section += flag_entry(flag);
  }
  return section;
}

}  // namespace

std::string man_page(const Synopsis& synopsis) {
  std::string page = fmt::format(".TH SNUG 1 \"\" \"snug {}\"\n.ad l\n.nh\n{}", synopsis.version, opening);
  for (const Command& command : synopsis.commands) page += command_section(command);
  return page.append(closing);
}

}  // namespace snug::cli::manual
