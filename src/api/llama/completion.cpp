// /completion and /infill.
#include <algorithm>

#include "api/jobs.h"
#include "api/llama/llama.h"
#include "api/readers.h"
#include "api/shapes.h"

namespace snug::api::llama {
namespace {

using service::Delta;
using service::Ending;

constexpr std::size_t max_response_fields = 256;

// What a request says of its reply's form.
struct Form {
  bool streams = false;
  bool with_tokens = false;
  std::vector<std::string> fields;  // the only ones, if any
};

Form read_form(const Field& body) {
  Form form{body["stream"].boolean().value_or(false), body["return_tokens"].boolean().value_or(false)};
  const Field fields = body["response_fields"];
  for (const Field& field : fields.items()) form.fields.push_back(required_string(field));
  if (form.fields.size() > max_response_fields) {
    fields.refuse(fmt::format("has more than {} items", max_response_fields));
  }
  return form;
}

service::Generation read_job(const Field& body) {
  service::Generation job = read_generation(body);
  job.sampling.defaults = default_sampling;
  if (job.sampling.seed == UINT32_MAX) job.sampling.seed = -1;  // as llama-server shows it, and front ends send it back
  job.sampling.max_tokens = (body["n_predict"] | body["max_completion_tokens"] | body["max_tokens"]).integer();
  job.choices = (body["n_cmpl"] | body["n"]).integer().value_or(1);
  if (const int top = body["n_probs"].integer().value_or(0); top != 0) job.top_logprobs = top;
  return job;
}

// A path is keys with slashes between them.
json::Object selected(json::Object result, const std::vector<std::string>& paths) {
  if (paths.empty()) return result;
  const json::Value whole = std::move(result);
  json::Object chosen;
  for (const std::string& path : paths) {
    const json::Value* value = &whole;
    for (std::size_t start = 0; value != nullptr && start <= path.size();) {
      const std::size_t end = std::min(path.find('/', start), path.size());
      value = value->find(std::string_view(path).substr(start, end - start));
      start = end + 1;
    }
    if (value != nullptr) chosen.set(path, *value);
  }
  return chosen;
}

json::Object piece_json(const Delta& delta, bool last, std::size_t predicted, std::size_t evaluated) {
  json::Object piece{
      {"index", delta.index}, {"content", delta.text},         {"tokens", json::array_of(delta.tokens)}, {"stop", last},
      {"id_slot", -1},        {"tokens_predicted", predicted}, {"tokens_evaluated", evaluated}};
  if (!delta.logprobs.empty()) piece.append("completion_probabilities", logprobs_json(delta.logprobs));
  return piece;
}

json::Object settings_json(const service::Generation& job, const service::Model& model, const service::Usage& usage) {
  return joined(sampling_json(service::sampling_of(model, job.sampling)),
                {{"seed", usage.seed},
                 {"n_predict", job.sampling.max_tokens.value_or(-1)},
                 {"stop", json::array_of(job.sampling.stop.value_or(std::vector<std::string>()))},
                 {"ignore_eos", job.ignore_end},
                 {"n_probs", job.top_logprobs.value_or(0)}});
}

const char* stop_type(Ending ending) {
  if (is_cut_short(ending)) return "limit";
  return ending == Ending::stop_string ? "word" : "eos";
}

void answer(Call& call, const service::Generation& job) {
  const Form form = read_form(call.body());
  const std::shared_ptr<const service::Model> model = call.service().open(job.target);

  // The service counts several prompts' tokens together, and a reply gives each one's.
  std::vector<std::vector<Token>> prompts;
  std::size_t only_prompt_size = 0;
  std::vector<std::size_t> predicted;
  const auto started = [&](const service::Usage& usage) {
    predicted.resize(job.prompts.size() * static_cast<std::size_t>(job.choices));
    only_prompt_size = static_cast<std::size_t>(usage.prompt_tokens);
    if (job.prompts.size() == 1) return;
    for (const auto& prompt : job.prompts) prompts.push_back(call.service().render(job.target, prompt).tokens);
  };
  const auto prompt_index = [&](const Delta& delta) { return static_cast<std::size_t>(delta.index / job.choices); };
  const auto take = [&](const Delta& delta) {
    if (delta.text.empty() && delta.tokens.empty()) return;
    const std::size_t count = predicted[static_cast<std::size_t>(delta.index)] += delta.tokens.size();
    const std::size_t evaluated = prompts.empty() ? only_prompt_size : prompts[prompt_index(delta)].size();
    call.send(piece_json(delta, false, count, evaluated));
  };
  service::Answers result =
      generate(call, job, form.streams ? service::Listener{started, take} : service::Listener{started});
  if (prompts.empty()) prompts.push_back(std::move(result.prompt));

  const json::Object common{{"model", result.usage.model},
                            {"generation_settings", settings_json(job, *model, result.usage)},
                            {"timings", timings_json(result.usage)}};
  json::Array results;
  for (const Delta& whole : result.answers) {
    const std::vector<Token>& prompt = prompts[prompt_index(whole)];
    Delta unsent = form.streams ? Delta{.index = whole.index} : whole;
    if (!form.with_tokens) unsent.tokens.clear();
    json::Object last = joined(piece_json(unsent, true, whole.tokens.size(), prompt.size()),
                               {{"prompt", spelled(prompt, *model->tokenizer)},
                                {"has_new_line", whole.text.find('\n') != std::string::npos},
                                {"truncated", whole.ending == Ending::context_full},
                                {"stop_type", stop_type(*whole.ending)},
                                {"stopping_word", whole.stop_string},
                                {"tokens_cached", prompt.size() + whole.tokens.size()}});
    last = selected(joined(std::move(last), common), form.fields);
    if (!form.streams) {
      results.emplace_back(std::move(last));
    } else if (&whole == &result.answers.back()) {
      call.send_last(std::move(last));
    } else {
      call.send(last);
    }
  }
  if (!form.streams) call.reply(results.size() == 1 ? std::move(results.front()) : json::Value(std::move(results)));
}

}  // namespace

void completion(Call& call) {
  service::Generation job = read_job(call.body());
  for (service::Raw& prompt : read_prompts(call.body()["prompt"])) job.prompts.emplace_back(std::move(prompt));
  answer(call, job);
}

void infill(Call& call) {
  service::Generation job = read_job(call.body());
  service::Infill gap{.prefix = required_string(call.body()["input_prefix"]),
                      .suffix = required_string(call.body()["input_suffix"]),
                      .middle = call.body()["prompt"].string().value_or("")};
  for (const Field& file : call.body()["input_extra"].items()) {
    gap.files.push_back({file["filename"].string().value_or(""), required_string(file["text"])});
  }
  job.prompts.emplace_back(std::move(gap));
  answer(call, job);
}

}  // namespace snug::api::llama
