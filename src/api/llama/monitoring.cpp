// /props, /slots and /metrics. None of them loads a model.
#include <algorithm>

#include "api/llama/llama.h"
#include "api/shapes.h"
#include "text/unicode.h"

namespace snug::api::llama {
namespace {

using Loaded = scheduler::Snapshot::Model;

std::string_view spelling(const text::Tokenizer& tokenizer, std::optional<Token> token) {
  return token ? tokenizer.spelling(*token) : "";
}

std::string label(std::string_view name, std::string_view value) {
  // A file's name may hold any bytes, and JSON's writer replaces those that are not UTF-8.
  std::string text = *json::parse(json::dump(value)).string();
  text = text::replaced(text::replaced(text::replaced(text, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n");
  return fmt::format("{}=\"{}\"", name, text);
}

// Two cards may have one name.
std::string device_label(const auto& device) { return label("device", device.id.empty() ? device.name : device.id); }

// Prometheus's text format.
class Exposition {
 public:
  void family(std::string_view name, std::string_view help) {
    name_ = name;
    const char* type = name.ends_with("_total") ? "counter" : "gauge";
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  }

  void sample(std::string_view labels, double value) { text_ += fmt::format("{}{{{}}} {}\n", name_, labels, value); }

  void single(std::string_view name, std::string_view help, double value) {
    family(name, help);
    text_ += fmt::format("{} {}\n", name, value);
  }

  const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

}  // namespace

void props(Call& call) {
  const auto model = call.service().open({.model = call.query("model").value_or(""), .any_name = true});
  const scheduler::Snapshot snapshot = call.service().snapshot();
  const auto found = std::ranges::find_if(
      snapshot.models, [&](const Loaded& other) { return other.files.paths == model->weights.files.paths; });
  const bool loaded = found != snapshot.models.end() && !found->loading;
  const scheduler::Settings& settings = call.service().settings().scheduler;
  const int longest = loaded
                          ? found->context
                          : settings.context_for(*model->weights.graph).value_or(model->weights.graph->trained_context);
  const int context = std::min(longest, model->parameters.context_ceiling.value_or(longest));
  const json::Object params = sampling_json(service::sampling_of(*model, {.defaults = default_sampling}));
  call.reply(json::Object{{"default_generation_settings", json::Object{{"n_ctx", context}, {"params", params}}},
                          {"total_slots", loaded ? found->plan.parallel : settings.parallel.value_or(1)},
                          {"model_alias", model->name},
                          {"model_path", std::filesystem::path(model->weights.files.paths.front()).filename().string()},
                          {"modalities", json::Object{{"vision", model->abilities.vision}, {"audio", false}}},
                          {"chat_template", model->template_source},
                          {"chat_template_caps", json::Object{{"supports_tools", model->abilities.tools},
                                                              {"supports_tool_calls", model->abilities.tools}}},
                          {"bos_token", spelling(*model->tokenizer, model->tokenizer->bos())},
                          {"eos_token", spelling(*model->tokenizer, model->tokenizer->eos())},
                          {"endpoint_slots", true},
                          {"endpoint_props", false},
                          {"endpoint_metrics", true},
                          {"build_info", "snug"},
                          {"is_sleeping", !loaded}});
}

void slots(Call& call) {
  const scheduler::Snapshot snapshot = call.service().snapshot();
  json::Array list;
  bool any_free = false;
  for (const Loaded& model : snapshot.models) {
    any_free = any_free || model.running < model.plan.parallel;
    for (int slot = 0; slot < model.plan.parallel; ++slot) {
      list.emplace_back(json::Object{{"id", list.size()},
                                     {"model", model.name},
                                     {"n_ctx", model.context},
                                     {"is_processing", slot < model.running}});
    }
  }
  if (!list.empty() && !any_free && !call.query("fail_on_no_slot").value_or("").empty()) {
    throw http::StatusError(503, "no slot is free");
  }
  call.reply(std::move(list));
}

void metrics(Call& call) {
  const service::Totals totals = call.service().totals();
  const scheduler::Snapshot snapshot = call.service().snapshot();
  int running = 0;
  for (const Loaded& model : snapshot.models) running += model.running;

  Exposition out;
  out.single("llamacpp:prompt_tokens_total", "Tokens of prompts that were computed.", totals.prompt_tokens);
  out.single("llamacpp:prompt_seconds_total", "Time spent on prompts.", totals.prompt_time.count());
  out.single("llamacpp:tokens_predicted_total", "Tokens of answers.", totals.answer_tokens);
  out.single("llamacpp:tokens_predicted_seconds_total", "Time spent on answers.", totals.answer_time.count());
  out.single("llamacpp:prompt_tokens_seconds", "Mean speed of prompts, in tokens a second.",
             per_second(totals.prompt_tokens, totals.prompt_time));
  out.single("llamacpp:predicted_tokens_seconds", "Mean speed of answers, in tokens a second.",
             per_second(totals.answer_tokens, totals.answer_time));
  out.single("llamacpp:requests_processing", "Sequences that are running.", running);
  out.single("llamacpp:requests_deferred", "Requests in the queue.", snapshot.queue.size());
  out.single("snug:requests_total", "Requests to models that have ended.", totals.requests);
  out.single("snug:reused_tokens_total", "Tokens of prompts that came from the cache.", totals.reused_tokens);

  out.family("snug:budget_bytes", "Memory that all models together may take.");
  for (const auto& device : snapshot.devices) out.sample(device_label(device), device.budget);
  out.family("snug:held_bytes", "Memory that a model holds.");
  for (const Loaded& model : snapshot.models) {
    for (std::size_t i = 0; i < model.held.size(); ++i) {
      out.sample(label("model", model.name) + "," + device_label(model.plan.devices[i]), model.held[i]);
    }
  }
  call.exchange().reply(200, "text/plain; version=0.0.4; charset=utf-8", out.text());
}

}  // namespace snug::api::llama
