// A conversation with a model that a running server holds.
#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "api/readers.h"
#include "api/shapes.h"
#include "cli/conversation.h"
#include "cli/model.h"
#include "cli/model_settings.h"
#include "cli/progress_display.h"
#include "cli/remote.h"
#include "grammar/builder.h"
#include "os/terminal.h"
#include "service/answer.h"
#include "service/parameters.h"
#include "store/base64.h"

namespace snug::cli {
namespace {

struct Interrupted : std::exception {};

void heed_ctrl_c() {
  if (os::InterruptCatcher::take()) throw Interrupted();
}

std::string text_in(const api::Field& field) { return field.string().value_or(""); }

std::chrono::nanoseconds time_in(const api::Field& field) {
  return std::chrono::nanoseconds(field.integer64().value_or(0));
}

// From the reply of /api/show.
store::Description description_in(const api::Field& shown, const std::string& name) {
  std::string text = text_in(shown["modelfile"]);
  if (text.empty()) {  // as a served file's is
    text = "FROM " + name;
    std::istringstream lines(text_in(shown["parameters"]));
    for (std::string line; std::getline(lines, line);) text += "\nPARAMETER " + line;
  }
  store::Modelfile modelfile = store::parse_modelfile(text);
  if (shown["system"]) modelfile.definition.system = text_in(shown["system"]);
  const api::Field details = shown["details"];
  const auto fact = [&](std::string_view key) {
    return shown["model_info"][fmt::format("{}.{}", text_in(details["family"]), key)].integer64().value_or(0);
  };
  return {.name = name,
          .files = {modelfile.from.begin(), modelfile.from.end()},
          .adapters = {modelfile.adapters.begin(), modelfile.adapters.end()},
          .details = {text_in(details["family"]), text_in(details["parameter_size"]),
                      text_in(details["quantization_level"])},
          .context_length = fact("context_length"),
          .embedding_length = fact("embedding_length"),
          .jinja_template = text_in(shown["template"]),
          .definition = std::move(modelfile.definition)};
}

json::Object sampling_options(const Options& options) {
  return api::sampling_json(options.sampling)
      .set("seed", options.seed)
      .set("num_predict", options.max_tokens)
      .set("stop", json::array_of(options.stop));
}

template <typename Messages>
json::Array messages_json(const Messages& messages) {
  json::Array list;
  for (const auto& message : messages) {
    list.emplace_back(json::Object{{"role", message.role}, {"content", message.content}});
  }
  return list;
}

void report_progress(const api::Field& frame, const Progress& progress) {
  progress(text_in(frame["status"]), static_cast<std::uint64_t>(frame["completed"].integer64().value_or(0)),
           static_cast<std::uint64_t>(frame["total"].integer64().value_or(0)));
}

class RemoteConversation final : public Conversation {
 public:
  RemoteConversation(const Options& options, Console& console, Remote server, store::Description model)
      : Conversation(with_definition(options, model.definition, console), console),
        server_(std::move(server)),
        model_(std::move(model)) {
    set_has_template(!model_.jinja_template.empty());
    service::Parameters trial;
    for (std::string& warning : service::take_parameters(model_.definition.parameters, trial)) {
      told_.insert(std::move(warning));
    }
  }

  store::Description describe() const override { return model_; }

  void save(std::string_view name, const store::Definition& definition, const Progress& progress) const override {
    std::map<std::string, json::Array> values;
    for (const auto& [parameter, value] : definition.parameters) values[parameter].emplace_back(value);
    json::Object parameters;
    for (auto& [parameter, list] : values) parameters.append(parameter, std::move(list));
    server_.stream("/api/create",
                   {{"model", name},
                    {"from", model_.name},
                    {"system", definition.system.value_or("")},
                    {"parameters", parameters},
                    {"messages", messages_json(definition.messages)}},
                   [&](const api::Field& frame) { report_progress(frame, progress); });
  }

 private:
  json::Object request_for(const Prompt& prompt) const {
    json::Object request{
        {"model", model_.name}, {"options", sampling_options(options_)}, {"truncate", false}, {"return_tokens", true}};
    if (options_.schema) request.set("format", *options_.schema);
    std::vector<chat::Message> messages = messages_with(prompt);
    if (is_raw()) {
      if (!prompt.images.empty()) fail(Failure::usage, "a server takes no image with a raw prompt: add --local");
      std::string text;
      for (const chat::Message& message : messages) text += message.content;
      if (text.empty()) fail(Failure::usage, "the prompt is empty");
      return request.set("raw", true).set("prompt", text);
    }
    json::Array list;
    for (const chat::Message& message : messages) {
      json::Array images;
      for (const std::string& file : message.images) images.emplace_back(store::base64(file));
      list.emplace_back(
          json::Object{{"role", message.role}, {"content", message.content}}.set("images", std::move(images)));
    }
    return request.set("messages", std::move(list));
  }

  // The server takes the marks around a model's reasoning away, and without a server they are shown.
  void show_frame(const api::Field& frame, bool& reasoning, Answer& answer) {
    const std::string thought = text_in(frame["message"]["thinking"]);
    const std::string text = text_in(frame["message"]["content"] | frame["response"]);
    if (!thought.empty() && !std::exchange(reasoning, true)) show("<think>\n", answer);
    show(thought, answer);
    if (!text.empty() && std::exchange(reasoning, false)) show("\n</think>\n\n", answer);
    show(text, answer);
  }

  void read_last_frame(const api::Field& frame, Answer& answer) {
    answer.tokens = api::read_tokens(frame["tokens"]);
    answer.seed = static_cast<std::uint64_t>(frame["seed"].integer64().value_or(0));
    answer.context = frame["context_length"].integer().value_or(0);
    answer.prompt_tokens = frame["prompt_eval_count"].integer().value_or(0);
    answer.reused_tokens = frame["prompt_reused_count"].integer().value_or(0);
    answer.prompt_time = time_in(frame["prompt_eval_duration"]);
    answer.answer_time = time_in(frame["eval_duration"]);
    if (text_in(frame["done_reason"]) == "length") {
      const bool at_limit = std::cmp_equal(answer.tokens.size(), options_.max_tokens);
      answer.ending = at_limit ? Ending::token_limit : Ending::context_full;
    }
    // Those that a conversation gives by itself.
    told_.insert(service::context_full_warning(answer.context));
    if (options_.schema) {
      for (std::string& warning : grammar::from_schema(*options_.schema).warnings) told_.insert(std::move(warning));
    }
    for (const api::Field& warning : frame["warnings"].items()) {
      if (told_.insert(text_in(warning)).second) answer.warnings.push_back(text_in(warning));
    }
  }

  void print_refusal() const {
    const json::Value plan = server_.call("/api/plan", {{"model", model_.name}});
    if (api::Field(plan)["fits"].boolean() == false) console_.print(json::dump(plan) + "\n");
  }

  void produce(const Prompt& prompt, Answer& answer) override {
    bool reasoning = false;
    bool done = false;
    const auto take = [&](const api::Field& frame) {
      show_frame(frame, reasoning, answer);
      done = frame["done"].boolean().value_or(false);
      done ? read_last_frame(frame, answer) : heed_ctrl_c();
    };
    try {
      server_.stream(is_raw() ? "/api/generate" : "/api/chat", request_for(prompt), take, heed_ctrl_c);
      if (!done) fail("the server's answer broke off");
    } catch (const Interrupted&) {
      answer.ending = Ending::interrupt;
    } catch (const RemoteError& error) {
      if (error.failure() == Failure::memory && options_.json) print_refusal();
      throw;
    }
  }

  Remote server_;
  store::Description model_;
  std::set<std::string> told_;  // warnings, which the server repeats with every answer
};

// The settings that a request carries, or that count on our side. Any other, a new one too, keeps the model here.
bool goes_through_a_server(std::string_view setting) {
  constexpr auto names = std::to_array<std::string_view>({"json",
                                                          "insecure",
                                                          "host",
                                                          "OLLAMA_HOST",
                                                          "api-key",
                                                          "local",
                                                          "max-tokens",
                                                          "stop",
                                                          "system",
                                                          "format",
                                                          "raw",
                                                          "verbose",
                                                          "temp",
                                                          "top-k",
                                                          "top-p",
                                                          "min-p",
                                                          "repeat-penalty",
                                                          "presence-penalty",
                                                          "frequency-penalty",
                                                          "repeat-last-n",
                                                          "seed"});
  return std::ranges::count(names, setting) > 0;
}

// A server can reach no file of ours, loads models in its own way, and takes a limit of 0 tokens for none.
bool suits_a_server(const Options& options) {
  if (options.local || options.max_tokens == 0) return false;
  return std::ranges::all_of(options.given, [](const auto& given) { return goes_through_a_server(given.first); }) &&
         can_be_pulled(options.model);
}

// Nothing if the model had better run here.
std::optional<json::Value> show_or_pull(const Remote& server, const Options& options, Console& console) {
  const json::Object request{{"model", options.model}};
  try {
    return server.call("/api/show", request);
  } catch (const RemoteError& error) {
    if (error.status() != 404) {
      console.warn(fmt::format("the model runs without the server: {}", error.what()));
      return std::nullopt;
    }
  }
  if (open_store(options).find(options.model)) return std::nullopt;
  ProgressDisplay progress(console, Unit::bytes);
  server.stream("/api/pull", {{"model", options.model}, {"insecure", options.insecure}},
                [&](const api::Field& frame) { report_progress(frame, progress.callback()); });
  return server.call("/api/show", request);
}

}  // namespace

std::unique_ptr<Conversation> converse_through_server(const Options& options, Console& console, bool load_now) {
  if (!suits_a_server(options)) return nullptr;
  const Remote server(options);
  if (!server.is_snug()) {
    if (!server.is_on_this_machine())
      console.warn(fmt::format("no snug answers at {}, so the model runs here", server.url()));
    return nullptr;
  }
  std::optional<json::Value> shown = show_or_pull(server, options, console);
  if (!shown) return nullptr;
  if (options.verbose) console.note(fmt::format("server: {}", server.url()));
  if (load_now) server.call("/api/generate", {{"model", options.model}});
  return std::make_unique<RemoteConversation>(options, console, server,
                                              description_in(api::Field(std::move(*shown)), options.model));
}

}  // namespace snug::cli
