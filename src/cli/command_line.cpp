#include "cli/command_line.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "cli/environment.h"
#include "cli/manual/synopsis.h"
#include "cli/peer_settings.h"
#include "store/convert/convert.h"

namespace snug::cli {
namespace {

struct CommandInfo {
  Command command;
  const char* name;
  const char* help;
};

constexpr auto commands = std::to_array<CommandInfo>({
    {Command::run, "run", "Answer a prompt, or chat"},
    {Command::serve, "serve", "Serve Ollama's, OpenAI's, Anthropic's and llama-server's APIs"},
    {Command::ps, "ps", "List the models that the server has loaded"},
    {Command::stop, "stop", "Unload a model from the server"},
    {Command::plan, "plan", "Show where a model's memory would go, without loading it"},
    {Command::bench, "bench", "Measure a model's speed and peak memory"},
    {Command::perplexity, "perplexity", "Measure how well a model predicts a text"},
    {Command::quantize, "quantize", "Write a model in another quantisation"},
    {Command::tokenize, "tokenize", "Print the token ids of the text on stdin"},
    {Command::machine, "machine", "Describe this machine"},
    {Command::pull, "pull", "Download or convert a model into the store"},
    {Command::push, "push", "Send a model to a registry"},
    {Command::create, "create", "Make a model from a Modelfile"},
    {Command::list, "list", "List the models in the store"},
    {Command::show, "show", "Describe a model"},
    {Command::copy, "cp", "Give a model in the store another name"},
    {Command::remove, "rm", "Delete models from the store"},
});

// The library would print how many words a list may have.
class Formatter : public CLI::Formatter {
 public:
  std::string make_option_usage(const CLI::Option* option) const override {
    if (option->get_expected_max() <= 1) return CLI::Formatter::make_option_usage(option);
    return option->get_required() ? option->get_name() + "..." : "[" + option->get_name() + "...]";
  }
};

void check_command(std::string_view word) {
  std::string known;
  for (const CommandInfo& info : commands) {
    if (word == info.name || word == "ls") return;
    known.append(known.empty() ? "" : ", ").append(info.name);
  }
  fail(Failure::usage, "\"{}\" is not a command: they are {}", word, known);
}

struct Flag {
  const Setting* setting;
  const CLI::App* command;
  const CLI::Option* option;
};

// The library only collects a flag's text, so that a flag and its variable are read by the same code.
CLI::Option* add_flag(CLI::App& command, const Setting& setting) {
  const Value& value = setting.value;
  const std::string names = fmt::format("{},--{}", setting.short_flag, setting.name);
  std::string help(setting.help);
  if (!value.default_text.empty()) help += fmt::format(" [{}]", value.default_text);
  CLI::Option* option = value.placeholder.empty() ? command.add_flag(names) : command.add_option(names);
  if (!value.placeholder.empty()) option->type_name("value")->option_text(std::string(value.placeholder));
  return option->description(help)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

CLI::App* add_command(CLI::App& app, const CommandInfo& info, Options& options) {
  CLI::App* command = app.add_subcommand(info.name, info.help)->group("Commands");
  command->callback([&options, &info] { options.command = info.command; });
  command->footer(
      info.command == Command::show ? "" : "Each flag has a variable: SNUG_ and its name in capitals, with _ for -.");
  const auto require = [command](const char* name, auto& field, const char* help) {
    command->add_option(name, field, help)->required()->option_text(" ");
  };
  if (info.command == Command::list) command->alias("ls");
  if (info.command == Command::serve) {
    command->add_option("MODEL", options.model, "A file or a name to load now, and to use when a request names none")
        ->option_text(" ");
  } else if (info.command == Command::list || info.command == Command::ps) {
    command->add_option("PREFIX", options.model, "Only the names that start so")->option_text(" ");
  } else if (info.command == Command::remove) {
    require("NAME", options.names, "One or more names in the store");
  } else if (info.command == Command::push || info.command == Command::create || info.command == Command::stop) {
    require("NAME", options.model, "[[HOST/]NAMESPACE/]MODEL[:TAG]");
  } else if (info.command == Command::copy) {
    require("SOURCE", options.model, "A name in the store");
    require("DESTINATION", options.destination, "The new name");
  } else if (info.command != Command::machine) {
    require("MODEL", options.model,
            "A GGUF file, a safetensors folder, a name in the store or a registry, or hf.co/OWNER/REPO[:QUANT]");
  }
  if (info.command == Command::perplexity) require("FILE", options.text_file, "The text");
  if (info.command == Command::quantize) {
    require("OUTPUT", options.destination, "The GGUF file to write");
    require("TYPE", options.quantize, store::convert::quantization_names().c_str());
  }
  if (info.command == Command::run) {
    // The library would split "[a,b]" in a plain list, and refuse one after "--". So this list is always short of
    // words.
    command->add_option("PROMPT")
        ->description("Follows any piped input; with neither, a chat starts")
        ->expected(std::numeric_limits<short>::max(), -1)
        ->take_all()
        ->option_text(" ")
        ->each([&options](const std::string& word) { options.prompt_words.push_back(word); });
  }
  return command;
}

void take(const Flag& flag, Options& options) {
  const Setting& setting = *flag.setting;
  for (const std::string& text : flag.option->results())
    take_setting(setting, fmt::format("--{}", setting.name), text, options);
  if (!setting.has_variable || flag.option->count() > 0) return;
  if (const std::string_view own = environment_value(setting.variable().c_str()); !own.empty()) {
    take_setting(setting, setting.variable(), own, options);
  } else if (const std::string_view text = peer_value(setting.peer_variable); !text.empty()) {
    try {
      take_setting(setting, setting.peer_variable, text, options);
      options.given[setting.peer_variable].emplace_back(text);
    } catch (const Error&) {
      if (options.command != Command::run) throw;
      options.local = true;  // a value that only Ollama understands must not stop a run that needs no server
    }
  }
}

manual::Command describe(const CLI::App& command, const std::vector<Flag>& flags) {
  manual::Command result{command.get_aliases(), command.get_description()};
  result.names.insert(result.names.begin(), command.get_name());
  for (const CLI::Option* option : command.get_options()) {
    if (!option->get_positional()) continue;
    result.arguments.push_back(
        {option->get_name(), option->get_description(), option->get_required(), option->get_expected_max() > 1});
  }
  for (const Flag& flag : flags) {
    if (flag.command != &command) continue;
    const Setting& setting = *flag.setting;
    result.flags.push_back({std::string(setting.name), fmt::format("{}", fmt::join(flag.option->get_snames(), "")),
                            std::string(setting.value.placeholder), std::string(setting.help),
                            setting.value.default_text, flag.option->get_group()});
  }
  return result;
}

// The build asks for the man page and the shells' completions, by their files' names.
std::string manual_file(std::string_view name, const CLI::App& app, const std::vector<Flag>& flags) {
  manual::Synopsis synopsis{SNUG_VERSION};
  for (const CommandInfo& info : commands) synopsis.commands.push_back(describe(*app.get_subcommand(info.name), flags));
  if (name == "snug.1") return manual::man_page(synopsis);
  if (name == "snug.bash") return manual::bash_completion(synopsis);
  if (name == "_snug") return manual::zsh_completion(synopsis);
  if (name == "snug.fish") return manual::fish_completion(synopsis);
  fail(Failure::usage, "\"{}\" is none of snug.1, snug.bash, _snug and snug.fish", name);
}

}  // namespace

std::variant<Options, std::string> read_command_line(int argc, const char* const* argv) {
  Options options;
  const std::vector<SettingGroup> groups = declare_settings(options);

  CLI::App app("snug runs language models within the memory that you have.", "snug");
  app.allow_windows_style_options(false);  // a path or a prompt may start with a slash
  app.set_help_flag("-h,--help", "Print this help");
  app.set_version_flag("--version", "snug " SNUG_VERSION, "Print the version");
  app.require_subcommand(0, 1);
  app.footer("Start with: snug run hf.co/HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0");
  app.formatter(std::make_shared<Formatter>());
  app.get_formatter()->column_width(26);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Arguments");

  std::vector<Flag> flags;
  for (const CommandInfo& info : commands) {
    CLI::App* command = add_command(app, info, options);
    for (const SettingGroup& group : groups) {
      if (std::ranges::count(group.commands, info.command) == 0) continue;
      for (const Setting& setting : group.settings) {
        flags.push_back({&setting, command, add_flag(*command, setting)->group(std::string(group.title))});
      }
    }
  }

  if (argc == 3 && std::string_view(argv[1]) == "--internal-manual") return manual_file(argv[2], app, flags);
  if (argc > 1 && std::string_view(argv[1]) == "help") {
    if (argc == 2) return app.help();
    check_command(argv[2]);
    return app.get_subcommand(argv[2])->help("snug");
  }
  if (argc > 1 && argv[1][0] != '-') check_command(argv[1]);
  std::vector<std::string> words(argv + 1, argv + argc);
  if (argc > 1 && words[0] == "serve") words = with_snug_flags(words, options.serve.without_effect);
  const auto advice = [&] {
    return advice_on_flags(words, [&](std::string_view name) {
      return std::ranges::any_of(
          flags, [&](const Flag& flag) { return flag.command->parsed() && flag.setting->name == name.substr(2); });
    });
  };
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return app.help();
  } catch (const CLI::CallForVersion& version) {
    return fmt::format("{}\n", version.what());
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail(Failure::usage, "{}{}\nSee: snug {}--help", error.what(), advice(),
         chosen.empty() ? "" : chosen[0]->get_name() + " ");
  }
  if (app.get_subcommands().empty()) fail(Failure::usage, "a command is needed\n\n{}", app.help());
  try {
    for (const Flag& flag : flags) {
      if (flag.command->parsed()) take(flag, options);
    }
  } catch (const Error& error) {
    fail(error.failure(), "{}{}", error.what(), advice());  // -ngl is read as -n with a value
  }
  settle(options);
  return options;
}

}  // namespace snug::cli
