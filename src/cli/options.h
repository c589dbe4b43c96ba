// Everything that a command line can say.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/sampling.h"
#include "http/address.h"
#include "json/value.h"
#include "plan/plan.h"
#include "store/definition.h"

namespace snug::cli {

enum class Command {
  run,
  plan,
  bench,
  tokenize,
  machine,
  pull,
  list,
  show,
  remove,
  copy,
  push,
  create,
  serve,
  ps,
  stop,
  quantize,
  perplexity
};

// What `show` prints.
enum class Part { summary, modelfile, parameters, system, chat_template, license };

struct BenchOptions {
  int prompt = 512;
  int gen = 128;
  int depth = 0;
  int repeat = 3;
  int check = 0;  // drafted tokens
  bool profile = false;
};

struct ServeOptions {
  std::optional<int> port;  // as typed: `settle` puts it into the address
  std::optional<std::string> alias;
  std::vector<std::string> origins;
  std::optional<std::chrono::duration<double>> keep_alive;  // negative is for ever
  std::optional<std::chrono::duration<double>> load_timeout;
  int max_queue = 512;
  std::optional<int> max_loaded;
  int max_connections = 1024;
  int timeout_seconds = 60;
  std::vector<std::string> without_effect;  // llama-server's flags and Ollama's variables that were given
};

struct Options {
  Command command = Command::run;
  std::string model;
  std::vector<std::string> prompt_words;
  std::vector<std::string> names;  // to remove
  std::string destination;         // of a copy, or of a quantised model
  std::set<Part> parts;
  std::optional<std::filesystem::path> modelfile;
  std::string quantize;
  std::string text_file;  // whose perplexity is measured
  std::optional<int> chunks;

  std::optional<std::filesystem::path> models;
  std::vector<std::filesystem::path> machines;  // the leader's first
  std::optional<double> link;                   // bytes a second
  std::vector<std::string> adapters;            // beside MODEL's own
  std::vector<float> adapter_scales;            // one for each
  std::optional<std::filesystem::path> projector;
  plan::Wishes wishes;
  std::optional<std::string> draft;  // a MODEL
  std::optional<int> draft_tokens;   // as typed: `settle` puts the number into the wishes

  engine::Sampling sampling;  // its seed is set for each answer
  std::int64_t seed = -1;
  int max_tokens = -1;
  std::vector<std::string> stop;
  std::optional<std::string> system;
  std::optional<json::Value> schema;  // that each answer meets
  bool raw = false;

  http::Address address;  // the server's
  std::vector<std::string> api_keys;
  bool local = false;  // use no server
  ServeOptions serve;

  BenchOptions bench;
  bool insecure = false;
  bool json = false;
  bool verbose = false;

  // The texts of the settings that the user gave, by name. One from a peer's variable is under that name too.
  std::map<std::string_view, std::vector<std::string>> given;

  // The model's own, from `with_model_settings`.
  store::Definition definition;
  std::optional<int> context_ceiling;
};

// How a setting's text becomes part of the options.
struct Value {
  std::string_view placeholder;  // empty for a switch
  std::string default_text;
  std::function<void(std::string_view)> take;  // throws Failure::usage
};

struct Setting {
  std::string_view name;  // "min-speed" is the flag --min-speed and the variable SNUG_MIN_SPEED
  std::string_view help;
  Value value;
  std::string_view short_flag;
  bool has_variable = true;
  const char* peer_variable = nullptr;  // Ollama's or llama-server's, which counts if snug's own is not set

  std::string variable() const;
};

struct SettingGroup {
  std::string_view title;
  std::vector<Command> commands;
  std::vector<Setting> settings;
};

inline constexpr std::string_view served_model_title = "MODEL's answers, where a request does not say";

// Every setting. Each writes to `options`, and shows what that holds now as its default.
std::vector<SettingGroup> declare_settings(Options& options);

// Takes the text, and records it as given. A failure names `source`: the flag or the variable.
void take_setting(const Setting& setting, const std::string& source, std::string_view text, Options& options);

// "json", or a JSON schema. Throws Failure::usage, also for a schema that no grammar can be made of.
json::Value read_format(std::string_view text);

// Fills in the defaults that depend on the command, once every setting has been taken.
void settle(Options& options);

}  // namespace snug::cli
