#include "cli/options.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "api/readers.h"
#include "backends/remote/job.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/strings.h"
#include "cli/input.h"
#include "grammar/builder.h"
#include "plan/spread.h"

namespace snug::cli {
namespace {

constexpr int max_count = 1 << 24;  // of tokens or layers: more than any model has
constexpr int default_draft_tokens = 15;
constexpr int default_chunk_tokens = 512;

template <typename T>
T parse_number(std::string_view text, T least, T most) {
  const std::string_view digits = trimmed(text);
  T number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || !(number >= least && number <= most)) {
    fail(Failure::usage, "\"{}\" is not a {} from {} to {}", text, std::is_integral_v<T> ? "whole number" : "number",
         least, most);
  }
  return number;
}

template <typename T>
Value number(T& field, std::type_identity_t<T> least, std::type_identity_t<T> most) {
  return {std::is_integral_v<T> ? "N" : "X", fmt::format("{}", field),
          [&field, least, most](std::string_view text) { field = parse_number(text, least, most); }};
}

Value number(std::optional<int>& field, int least, int most) {
  return {"N", "", [&field, least, most](std::string_view text) { field = parse_number(text, least, most); }};
}

std::string_view checked_path(std::string_view text) {
  if (text.empty()) fail(Failure::usage, "the path is empty");
  return text;
}

std::string_view checked_model(std::string_view text) {
  if (trimmed(text).empty()) fail(Failure::usage, "the model's name is empty");
  return text;
}

Value model_name(std::optional<std::string>& field, std::string_view placeholder) {
  return {placeholder, "", [&field](std::string_view text) { field = checked_model(text); }};
}

Value size(std::optional<Bytes>& field) {
  return {"SIZE", "", [&field](std::string_view text) { field = parse_bytes(text); }};
}

Value path(std::optional<std::filesystem::path>& field, std::string_view placeholder) {
  return {placeholder, "", [&field](std::string_view text) { field = checked_path(text); }};
}

Value toggle(bool& field) {
  return {"", "", [&field](std::string_view text) {
            const std::string word = lower_case(trimmed(text));
            field = means_yes(word);
            if (!field && word != "0" && word != "false" && word != "no" && word != "off") {
              fail(Failure::usage, "\"{}\" is neither 1 nor 0", text);
            }
          }};
}

// A comma between brackets is part of a card's name.
std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char c : text) {
    if (c == '(') ++depth;
    if (c == ')') --depth;
    if (c == ',' && depth <= 0) {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  for (std::string& item : items) {
    item = std::string(trimmed(item));
    if (item.empty()) fail(Failure::usage, "the list \"{}\" has an empty item", text);
  }
  return items;
}

Value kv_type(gguf::Type& field) {
  return {"TYPE", "f16", [&field](std::string_view text) {
            for (const gguf::Type type : {gguf::Type::f16, gguf::Type::q8_0, gguf::Type::q4_0}) {
              field = type;
              if (lower_case(trimmed(text)) == lower_case(gguf::info(type).name)) return;
            }
            fail(Failure::usage, "\"{}\" is none of f16, q8_0 and q4_0", text);
          }};
}

Value devices(std::optional<std::vector<std::string>>& field) {
  return {"LIST", "auto", [&field](std::string_view text) {
            field = split_list(text);
            std::erase_if(*field, [](auto& name) { return lower_case(name) == "cpu" || lower_case(name) == "none"; });
            if (const std::string word = lower_case(trimmed(text)); word == "auto" || word == "all") field.reset();
          }};
}

Value sizes(std::vector<Bytes>& field) {
  return {"SIZES", "", [&field](std::string_view text) {
            field.clear();
            for (const std::string& item : split_list(text)) field.push_back(parse_bytes(item));
          }};
}

Value upper_bound(std::optional<int>& field) {
  return {"N", "-1", [&field](std::string_view text) {
            field = parse_number(text, -1, max_count);
            if (field == -1) field.reset();
          }};
}

Setting threads_setting(plan::Wishes& wishes) {
  return {"threads", "Threads that compute; otherwise one for each usable core",
          number(wishes.threads, 1, plan::max_threads)};
}

std::vector<Setting> memory_settings(plan::Wishes& wishes) {
  return {
      {"ctx", "Tokens of context for a sequence, guaranteed or refused; otherwise the most that stay above --min-speed",
       number(wishes.context, 1, max_count)},
      {"parallel", "Sequences at once", number(wishes.parallel, 1, plan::max_parallel)},
      {"memory", "Use at most this much RAM: 8G, 7.5GB or bytes", size(wishes.memory)},
      threads_setting(wishes),
      {"min-speed", "The fewest predicted tokens a second to accept", number(wishes.min_speed, 0, 1e6)},
      {"kv-type", "The KV cache's precision: f16, q8_0 or q4_0", kv_type(wishes.kv_type)},
      {"devices", "The GPUs to use, by id, index or name, with commas between; cpu uses none", devices(wishes.devices)},
      {"gpu-memory", "Use at most this much of each GPU: one size for all, or one for each", sizes(wishes.gpu_memory)},
      {"gpu-layers", "Put at most this many layers on GPUs; -1 is no limit", upper_bound(wishes.gpu_layers)},
  };
}

void check_host_count(std::size_t count) {
  if (count > plan::max_hosts) fail(Failure::usage, "the limit is {} hosts", plan::max_hosts);
}

std::vector<Setting> hosts_settings(plan::Hosts& hosts) {
  const auto add_hosts = [&hosts](std::string_view text) {
    if (!remote::is_possible) fail(Failure::usage, "other hosts need Open MPI, which does not run on Windows");
    for (const std::string& address : split_list(text)) {
      remote::check_address(address);
      hosts.addresses.push_back(address);
      check_host_count(hosts.addresses.size());
    }
  };
  return {{"hosts",
           "Spread a model over this host and these, with commas between; needs Open MPI",
           {"LIST", "", add_hosts}},
          {"host-timeout", "Seconds of silence after which a host is taken to be lost",
           number(hosts.patience_seconds, 1, 3600)}};
}

std::vector<Setting> machine_settings(Options& options) {
  const auto add_machine = [&options](std::string_view text) {
    options.machines.emplace_back(checked_path(text));
    check_host_count(options.machines.size());
  };
  const auto set_link = [&options](std::string_view text) { options.link = plan::parse_link_speed(text); };
  return {{"machine",
           "Plan for the machine that this file describes; with several, the first leads",
           {"FILE", "", add_machine}},
          {"link",
           "The network's speed; otherwise it is measured, or 1Gbit/s between described machines",
           {"SPEED", "", set_link}}};
}

std::vector<Setting> speculation_settings(Options& options, int default_tokens) {
  Value tokens = number(options.draft_tokens, 0, plan::max_draft_tokens);
  tokens.default_text = std::to_string(default_tokens);
  return {
      {"draft", "A small model with the same vocabulary, which proposes tokens", model_name(options.draft, "MODEL")},
      {"draft-tokens", "The most proposed tokens that one pass checks; 0 is off", tokens},
  };
}

// llama-server takes lists with commas, but a file's name may have one too.
std::vector<Setting> adapter_settings(Options& options) {
  const auto adder = [&options](bool scaled) {
    return [&options, scaled](std::string_view text) {
      const auto path_in = [&](std::string_view item) {
        return item.substr(0, scaled ? item.rfind(':') : item.size());
      };
      std::error_code ignored;
      const bool is_one = std::filesystem::exists(path_in(text), ignored);
      for (const std::string& item : is_one ? std::vector{std::string(text)} : split_list(text)) {
        const std::string& path = options.adapters.emplace_back(path_in(item));
        if (scaled && path == item) fail(Failure::usage, "\"{}\" is not FILE:SCALE", item);
        options.adapter_scales.push_back(scaled ? parse_number(item.substr(path.size() + 1), -1000.0F, 1000.0F) : 1);
      }
    };
  };
  return {{"lora", "A LoRA adapter's GGUF file; may be given several times", {"FILE", "", adder(false)}},
          {"lora-scaled", "Likewise, with its effect multiplied by X", {"FILE:X", "", adder(true)}}};
}

std::vector<Setting> answer_settings(Options& options) {
  const auto add_stop = [&options](std::string_view text) {
    if (text.empty()) fail(Failure::usage, "a stop string cannot be empty");
    options.stop.emplace_back(text);
  };
  return {
      {"max-tokens", "The most tokens in an answer; -1 is no limit",
       number(options.max_tokens, -1, std::numeric_limits<int>::max()), "-n"},
      {"stop", "End the answer before this text; may be given several times", {"TEXT", "", add_stop}},
      {"system", "The system message", {"TEXT", "", [&options](std::string_view text) { options.system = text; }}},
      {"format",
       "Answer with a JSON object, or with a value that meets this JSON schema",
       {"json|SCHEMA", "", [&options](std::string_view text) { options.schema = read_format(text); }}},
      {"raw", "Continue the prompt as it is, without the chat template", toggle(options.raw)},
      {"verbose", "Print token counts and timings on stderr", toggle(options.verbose)},
  };
}

std::vector<Setting> sampling_settings(Options& options) {
  engine::Sampling& sampling = options.sampling;
  return {
      {"temp", "Temperature; 0 always takes the likeliest token", number(sampling.temperature, 0, 1000)},
      {"top-k", "Keep this many of the likeliest tokens; 0 keeps all", number(sampling.top_k, 0, max_count)},
      {"top-p", "Keep the likeliest tokens that make up this probability", number(sampling.top_p, 0, 1)},
      {"min-p", "Drop tokens less likely than this share of the likeliest", number(sampling.min_p, 0, 1)},
      {"repeat-penalty", "Divide the logits of recent tokens by this; 1 is off",
       number(sampling.repeat_penalty, 0.001F, 1000)},
      {"presence-penalty", "Subtract this from the logits of recent tokens",
       number(sampling.presence_penalty, -1000, 1000)},
      {"frequency-penalty", "Subtract this for each time that a token was recent",
       number(sampling.frequency_penalty, -1000, 1000)},
      {"repeat-last-n", "How many tokens are recent; -1 is all", number(sampling.repeat_last_n, -1, max_count)},
      {"seed", "The same seed gives the same answer; -1 is random",
       number(options.seed, -1, std::numeric_limits<std::int64_t>::max())},
  };
}

// They have no variables, since SNUG_SYSTEM is a system message.
std::vector<Setting> part_settings(std::set<Part>& parts) {
  const auto choice = [&parts](std::string_view name, std::string_view help, Part part) {
    const auto take = [&parts, part](std::string_view text) {
      bool wanted = false;
      toggle(wanted).take(text);
      parts.erase(part);
      if (wanted) parts.insert(part);
    };
    return Setting{name, help, {"", "", take}, "", false};
  };
  return {
      choice("modelfile", "A Modelfile that makes this model", Part::modelfile),
      choice("parameters", "The parameters", Part::parameters), choice("system", "The system message", Part::system),
      choice("template", "The chat template", Part::chat_template), choice("license", "The licence", Part::license)};
}

std::vector<Setting> create_settings(Options& options) {
  Value file = path(options.modelfile, "FILE");
  file.default_text = "Modelfile";
  const Value quant = {"QUANT", "", [&options](std::string_view text) { options.quantize = text; }};
  return {{"file", "The Modelfile", file, "-f"},
          {"quantize", "Quantise the weights: Q8_0, Q6_K, Q4_K_M and so on", quant, "-q"}};
}

std::vector<Setting> bench_settings(BenchOptions& bench) {
  return {
      {"prompt", "Tokens in the prompt test; 0 skips it", number(bench.prompt, 0, max_count)},
      {"gen", "Tokens in the generation test; 0 skips it", number(bench.gen, 0, max_count)},
      {"depth", "Tokens already in the context when a test starts", number(bench.depth, 0, max_count)},
      {"repeat", "How many times to run each test", number(bench.repeat, 1, 1000)},
      {"check", "Also time passes that check this many drafted tokens", number(bench.check, 0, plan::max_draft_tokens)},
      {"profile", "Show the time by operation", toggle(bench.profile)},
  };
}

std::vector<Setting> chunk_settings(Options& options) {
  Value context = number(options.wishes.context, 8, max_count);
  context.default_text = std::to_string(default_chunk_tokens);
  return {{"ctx", "Tokens in a chunk, whose second half is scored", context},
          {"chunks", "Score at most this many; otherwise the whole text", number(options.chunks, 1, max_count)}};
}

std::vector<Setting> memory_settings_but(const std::set<std::string_view>& left_out, plan::Wishes& wishes) {
  std::vector<Setting> settings = memory_settings(wishes);
  std::erase_if(settings, [&](const Setting& setting) { return left_out.contains(setting.name); });
  return settings;
}

// Adds those that commas or lines separate. The text may be secret, so no message repeats it.
void add_words(std::string_view text, std::vector<std::string>& words) {
  const std::size_t earlier = words.size();
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of(",\n"));
    if (!http::unquoted(word).empty()) words.emplace_back(http::unquoted(word));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
  }
  if (words.size() == earlier) fail(Failure::usage, "it is empty");
}

Value words(std::vector<std::string>& field, std::string_view placeholder) {
  return {placeholder, "", [&field](std::string_view text) { add_words(text, field); }};
}

Value duration(std::optional<std::chrono::duration<double>>& field) {
  return {"TIME", "5m", [&field](std::string_view text) {
            const std::string lower = lower_case(trimmed(text));
            field = api::parse_duration(lower.find_first_not_of("+-.0123456789") == std::string::npos ? lower + "s"
                                                                                                      : lower);
            if (!field) fail(Failure::usage, "\"{}\" is neither seconds nor a time such as 1h30m", text);
            if (*field > std::chrono::years(100)) field = std::chrono::seconds(-1);
          }};
}

Setting with_peer(const char* variable, Setting setting) {
  setting.peer_variable = variable;
  return setting;
}

Setting host_setting(Options& options, std::string_view help) {
  const auto take = [&options](std::string_view text) { options.address = http::parse_address(text); };
  return with_peer("OLLAMA_HOST", {"host", help, {"ADDRESS", http::Address().authority(), take}});
}

std::vector<Setting> listening_settings(Options& options) {
  ServeOptions& serve = options.serve;
  const auto read_keys = [&options](std::string_view path) {
    const std::string text = read_text_file(path, 1 * MiB);
    add_words(without_byte_order_mark(text), options.api_keys);
  };
  return {
      host_setting(options, "Where to listen: HOST, HOST:PORT or :PORT"),
      {"port", "In place of the address's port; 0 takes a free one", number(serve.port, 0, 65535)},
      with_peer("LLAMA_API_KEY",
                {"api-key", "Requests need one of these, with commas between", words(options.api_keys, "KEYS")}),
      {"api-key-file", "Likewise, one on each line", {"FILE", "", read_keys}},
      with_peer("OLLAMA_ORIGINS", {"origins", "More web origins to allow, with commas between; * stands for any text",
                                   words(serve.origins, "LIST")}),
      {"timeout", "Seconds to wait for a client that is slow to send or to read",
       number(serve.timeout_seconds, 1, 86400)},
      {"max-connections", "Connections at once", number(serve.max_connections, 1, 65536)},
  };
}

std::vector<Setting> serving_settings(Options& options) {
  ServeOptions& serve = options.serve;
  const auto set_model = [&options](std::string_view text) {
    if (!options.model.empty()) fail(Failure::usage, "give only one MODEL");
    options.model = checked_model(text);
  };
  return {
      {"model", "The same as MODEL", {"MODEL", "", set_model}, "-m", false},
      {"alias", "MODEL's name in requests", model_name(serve.alias, "NAME"), "-a"},
      with_peer("OLLAMA_KEEP_ALIVE",
                {"keep-alive", "How long an idle model stays loaded; -1 is for ever", duration(serve.keep_alive)}),
      with_peer("OLLAMA_LOAD_TIMEOUT",
                {"load-timeout", "How long a load may make no progress", duration(serve.load_timeout)}),
      with_peer("OLLAMA_MAX_QUEUE", {"max-queue", "Requests that may wait", number(serve.max_queue, 0, 65536)}),
      with_peer("OLLAMA_MAX_LOADED_MODELS",
                {"max-loaded", "Models at once; otherwise as many as fit", number(serve.max_loaded, 1, 1024)}),
  };
}

// Ollama's variables are its server's, so only ours takes them.
std::vector<Setting> server_memory_settings(plan::Wishes& wishes) {
  std::vector<Setting> settings = memory_settings(wishes);
  for (Setting& setting : settings) {
    if (setting.name == "ctx") setting.peer_variable = "OLLAMA_CONTEXT_LENGTH";
    if (setting.name == "kv-type") setting.peer_variable = "OLLAMA_KV_CACHE_TYPE";
    if (setting.name == "parallel") {
      setting.peer_variable = "OLLAMA_NUM_PARALLEL";
      setting.help = "Sequences at once for each model; otherwise as many as cost little, up to 8";
      setting.value.default_text.clear();
    }
  }
  return settings;
}

std::vector<Setting> served_model_settings(Options& options) {
  std::vector<Setting> settings = answer_settings(options);
  std::erase_if(settings, [](const Setting& setting) {
    return setting.name == "raw" || setting.name == "format" || setting.name == "verbose";
  });
  for (Setting& setting : sampling_settings(options)) settings.push_back(std::move(setting));
  return settings;
}

}  // namespace

std::string Setting::variable() const {
  std::string result = "SNUG_";
  for (const char c : name) result += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
  return result;
}

std::vector<SettingGroup> declare_settings(Options& options) {
  using enum Command;
  return {
      {"Options",
       {run, plan, bench, machine, list, show, ps, perplexity},
       {{"json", "Print the result as JSON", toggle(options.json)}}},
      {"Options",
       {run, plan, bench, tokenize, pull, list, show, remove, copy, push, create, serve, quantize, perplexity},
       {{"models", "The store's folder; otherwise OLLAMA_MODELS or ~/.ollama/models", path(options.models, "DIR")}}},
      {"Options", {plan}, machine_settings(options)},
      {"Options",
       {run, plan, bench, tokenize, pull, push, create, serve, quantize, perplexity},
       {{"insecure", "Use plain HTTP for a registry on a private network", toggle(options.insecure)}}},
      {"Options",
       {run, plan, serve},
       {{"mmproj", "The vision projector with which MODEL reads images", path(options.projector, "FILE")}}},
      {"Options", {create}, create_settings(options)},
      {"Options", {quantize}, {threads_setting(options.wishes)}},
      {"Options", {perplexity}, chunk_settings(options)},
      {"Listening", {serve}, listening_settings(options)},
      {"Models", {serve}, serving_settings(options)},
      {"Server",
       {run, ps, stop},
       {host_setting(options, "Where a running snug server listens"),
        {"api-key", "The key that it needs", words(options.api_keys, "KEY")}}},
      {"Server", {run}, {{"local", "Load the model here, even if a server runs", toggle(options.local)}}},
      {"Print only", {show}, part_settings(options.parts)},
      {"Answer", {run}, answer_settings(options)},
      {"Sampling", {run}, sampling_settings(options)},
      {"Tests", {bench}, bench_settings(options.bench)},
      {"Memory and devices", {run, plan, bench}, memory_settings(options.wishes)},
      {"Memory and devices", {perplexity}, memory_settings_but({"ctx", "parallel"}, options.wishes)},
      {"Memory and devices", {serve}, server_memory_settings(options.wishes)},
      {"Other hosts", {run, plan, bench, perplexity, serve}, hosts_settings(options.wishes.hosts)},
      {served_model_title, {serve}, served_model_settings(options)},
      {"Adapters", {run, plan, bench, serve}, adapter_settings(options)},
      {"Speculation", {run, plan, serve}, speculation_settings(options, default_draft_tokens)},
      {"Speculation", {bench}, speculation_settings(options, 0)},
  };
}

void take_setting(const Setting& setting, const std::string& source, std::string_view text, Options& options) {
  try {
    setting.value.take(text);
    options.given[setting.name].emplace_back(text);
  } catch (const Error& error) {
    fail(Failure::usage, "{}: {}", source, error.what());
  }
}

json::Value read_format(std::string_view text) {
  if (lower_case(trimmed(text)) == "json") return json::Object{{"type", "object"}};
  if (text.find('{') == std::string_view::npos) {
    fail(Failure::usage, "the format must be json or the text of a JSON schema, not {:?}", text.substr(0, 80));
  }
  json::Value schema = json::parse(text);
  grammar::from_schema(schema);
  return schema;
}

void settle(Options& options) {
  const bool speculates = options.command != Command::bench || options.draft;
  options.wishes.draft_tokens = options.draft_tokens.value_or(speculates ? default_draft_tokens : 0);
  if (options.command == Command::perplexity && !options.wishes.context) options.wishes.context = default_chunk_tokens;
  options.address.port = options.serve.port.value_or(options.address.port);
}

}  // namespace snug::cli
