// Each script has a function for each kind of value, `_snug_KIND`, and says which word takes which.
#include <fmt/format.h>

#include <string_view>

#include "cli/manual/synopsis.h"

namespace snug::cli::manual {
namespace {

std::string_view kind_of(const Flag& flag) {
  if (flag.placeholder.starts_with("FILE")) return "file";
  if (flag.placeholder == "DIR") return "folder";
  return flag.placeholder == "MODEL" ? "model" : "text";
}

std::string_view kind_of(const Argument& argument) {
  if (argument.name == "FILE" || argument.name == "OUTPUT") return "file";
  if (argument.name == "NAME" || argument.name == "SOURCE" || argument.name == "PREFIX") return "name";
  return argument.name == "MODEL" ? "model" : "text";
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

std::string zsh_word(std::string_view text) {
  std::string result = "'";
  for (const char c : text) result += c == '\'' ? R"('\'')" : std::string(1, c);
  return result + "'";
}

std::string fish_word(std::string_view text) { return "'" + with_backslashes(text, "\\'") + "'"; }

std::vector<std::string> spellings(const Flag& flag) {
  if (flag.letter.empty()) return {"--" + flag.name};
  return {"--" + flag.name, "-" + flag.letter};
}

std::string command_names(const Synopsis& synopsis) {
  std::string names;
  for (const Command& command : synopsis.commands) names += fmt::format("{} ", fmt::join(command.names, " "));
  return names + "help";
}

constexpr std::string_view bash_opening = R"sh(# snug's completions, for bash-completion.

_snug_text() { :; }
_snug_file() { _filedir; }
_snug_folder() { _filedir -d; }
_snug_model() { _snug_name; _filedir; }

_snug_name() {
  local name
  while read -r name _; do
    [[ $name != "$cur"* ]] || COMPREPLY+=("$name")
  done < <(snug list 2>/dev/null | tail -n +2)
  __ltrim_colon_completions "$cur"
}

_snug() {
  local cur prev words cword split flags arguments=() rest=text position=0 i
  local -A values=()
  _init_completion -s -n : || return
)sh";

constexpr std::string_view bash_closing = R"sh(  esac
  if [[ ${values[$prev]-} ]]; then
    "_snug_${values[$prev]}"
  elif [[ $cur == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "--help $flags" -- "$cur")
  else
    for ((i = 2; i < cword; ++i)); do
      [[ ${words[i]} == -* || ${values[${words[i - 1]}]-} ]] || ((++position))
    done
    "_snug_${arguments[position]-$rest}"
  fi
}

complete -F _snug snug
)sh";

constexpr std::string_view zsh_opening = R"sh(#compdef snug

_snug_text() { _message value }
_snug_file() { _files }
_snug_folder() { _files -/ }
_snug_model() { _alternative 'names:name:_snug_name' 'files:file:_files' }

_snug_name() {
  local -a names expl
  names=(${${(f)"$(snug list 2>/dev/null | tail -n +2)"}%% *})
  _wanted names expl name compadd -a names
}

)sh";

constexpr std::string_view fish_opening = R"sh(# snug's completions.

function _snug_text; end
function _snug_file; __fish_complete_path (commandline -ct | string replace -r -- '^--[^=]*=' ''); end
function _snug_folder; _snug_file | string match -r '.*/(?=\t|$)'; end
function _snug_name; snug list 2>/dev/null | tail -n +2 | string replace -r ' .*' ''; end
function _snug_model; _snug_name; _snug_file; end

function _snug_command
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv
end

# Prints how many arguments the command has so far. It is given the flags that take a value.
function _snug_position
    set -l words (commandline -opc)
    set -l position 0
    while set -q words[3]
        string match -q -- '-*' $words[3]; or contains -- $words[2] $argv; or set position (math $position + 1)
        set -e words[1]
    end
    echo $position
end

complete -c snug -f
complete -c snug -l help -d 'Print the help'
complete -c snug -n "_snug_command ''" -l version -d 'Print the version'
complete -c snug -n "_snug_command ''" -a help -d 'Print the help of a command'
)sh";

std::string bash_case(const Command& command) {
  std::vector<std::string> flags;
  std::vector<std::string> values;
  for (const Flag& flag : command.flags) {
    flags.push_back("--" + flag.name);
    if (flag.placeholder.empty()) continue;
    for (const std::string& spelling : spellings(flag))
      values.push_back(fmt::format("[{}]={}", spelling, kind_of(flag)));
  }
  std::vector<std::string_view> arguments;
  std::string_view rest = "text";
  for (const Argument& argument : command.arguments) {
    arguments.push_back(kind_of(argument));
    if (argument.repeats) rest = kind_of(argument);
  }
  return fmt::format("    {})\n      flags='{}'\n      values=({})\n      arguments=({}) rest={}\n      ;;\n",
                     fmt::join(command.names, " | "), fmt::join(flags, " "), fmt::join(values, " "),
                     fmt::join(arguments, " "), rest);
}

std::string zsh_case(const Command& command) {
  std::vector<std::string> specifications = {"'--help[Print the help]'"};
  for (const Flag& flag : command.flags) {
    const std::string help = with_backslashes(flag.help, "\\[]");
    for (const std::string& spelling : spellings(flag)) {
      specifications.push_back(
          zsh_word(flag.placeholder.empty()
                       ? fmt::format("{}[{}]", spelling, help)
                       : fmt::format("*{}{}[{}]:{}:_snug_{}", spelling, spelling.starts_with("--") ? "=" : "+", help,
                                     with_backslashes(flag.placeholder, ":"), kind_of(flag))));
    }
  }
  for (const Argument& argument : command.arguments) {
    specifications.push_back(
        fmt::format("'{}:{}:_snug_{}'", argument.repeats ? "*" : "", argument.name, kind_of(argument)));
  }
  return fmt::format("  {})\n    _arguments -S \\\n      {}\n    ;;\n", fmt::join(command.names, " | "),
                     fmt::join(specifications, " \\\n      "));
}

std::string fish_lines(const Command& command) {
  std::string lines = "\n";
  for (const std::string& name : command.names) {
    lines += fmt::format("complete -c snug -n \"_snug_command '' help\" -a {} -d {}\n", name, fish_word(command.help));
  }
  const std::string start = fmt::format("complete -c snug -n '_snug_command {}", fmt::join(command.names, " "));
  std::string with_values;
  for (const Flag& flag : command.flags) {
    lines += fmt::format("{}' -l {} -d {}", start, flag.name, fish_word(flag.help));
    if (!flag.letter.empty()) lines += " -s " + flag.letter;
    if (!flag.placeholder.empty()) {
      lines += fmt::format(" -x -a '(_snug_{})'", kind_of(flag));
      with_values += fmt::format(" {}", fmt::join(spellings(flag), " "));
    }
    lines += '\n';
  }
  for (std::size_t i = 0; i < command.arguments.size(); ++i) {
    const Argument& argument = command.arguments[i];
    lines += fmt::format("{}; and test (_snug_position{}) {} {}' -a '(_snug_{})'\n", start, with_values,
                         argument.repeats ? "-ge" : "-eq", i, kind_of(argument));
  }
  return lines;
}

}  // namespace

std::string bash_completion(const Synopsis& synopsis) {
  std::string script(bash_opening);
  script += fmt::format(R"sh(  if ((cword == 1)) || [[ ${{words[1]}} == help ]]; then
    mapfile -t COMPREPLY < <(compgen -W '{} --help --version' -- "$cur")
    return
  fi
  case ${{words[1]}} in
)sh",
                        command_names(synopsis));
  for (const Command& command : synopsis.commands) script += bash_case(command);
  return script.append(bash_closing);
}

std::string zsh_completion(const Synopsis& synopsis) {
  std::string script(zsh_opening);
  script += "local -a choices=(\n  'help:Print the help of a command'\n";
  for (const Command& command : synopsis.commands) {
    for (const std::string& name : command.names) {
      script += fmt::format("  {}\n", zsh_word(fmt::format("{}:{}", name, command.help)));
    }
  }
  script += R"sh()
if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
  _describe command choices
  return
fi
shift words
((CURRENT--))
case $words[1] in
)sh";
  for (const Command& command : synopsis.commands) script += zsh_case(command);
  return script + "esac\n";
}

std::string fish_completion(const Synopsis& synopsis) {
  std::string script(fish_opening);
  for (const Command& command : synopsis.commands) script += fish_lines(command);
  return script;
}

}  // namespace snug::cli::manual
