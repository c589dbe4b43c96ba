#include "api/library/calls.h"

#include <utility>

#include "api/jobs.h"
#include "api/ollama/show.h"
#include "api/openai/openai.h"
#include "api/own/planning.h"
#include "api/readers.h"
#include "plan/plan_json.h"
#include "scheduler/planning.h"
#include "service/prompt.h"

namespace snug::api {
namespace {

using library::Verb;

class LibraryExchange final : public http::Exchange {
 public:
  LibraryExchange(const library::Request& request, std::stop_token stop, const SendReply& send)
      : request_(request), stop_(std::move(stop)), send_(send) {}

  void reply_with_bytes(std::string bytes) { bytes_ = std::move(bytes); }

  std::string_view method() const override { return "POST"; }
  std::string_view path() const override { return ""; }
  std::string_view query() const override { return ""; }
  std::optional<std::string_view> header(std::string_view /*name*/) const override { return std::nullopt; }
  std::string_view peer() const override { return ""; }
  std::stop_token gone() const override { return stop_; }
  int status() const override { return status_; }
  void add_header(std::string_view /*name*/, std::string_view /*value*/) override {}
  void read_body(Bytes /*limit*/, const std::function<void(std::string_view)>& take) override { take(request_.json); }

  void reply(int status, std::string_view /*content_type*/, std::string_view body) override {
    status_ = status;
    send_({.kind = SNUG_DONE, .json = std::string(body), .bytes = std::move(bytes_)});
  }

  void start_stream(std::string_view /*content_type*/) override { status_ = 200; }

  // Gets one of OpenAI's events at a time.
  void write(std::string_view event) override {
    constexpr std::string_view start = "data: ";
    const std::string_view data = event.substr(start.size(), event.find('\n') - start.size());
    send_(data == "[DONE]" ? library::Reply{.kind = SNUG_DONE} : library::Reply{0, SNUG_PIECE, std::string(data)});
  }

 private:
  const library::Request& request_;
  std::stop_token stop_;
  const SendReply& send_;
  std::string bytes_;
  int status_ = 0;
};

void describe_served(Call& call) {
  const std::shared_ptr<const service::Model> model = call.service().open({});
  const graph::Graph& graph = *model->weights.graph;
  const gguf::Metadata metadata = gguf::open(call.service().settings().served->files).header.metadata;
  json::Object entries;
  for (const auto& [key, value] : metadata.entries()) {
    if (!value.is_array) entries.append(key, single_value(metadata, key, value));
  }
  const auto id_of = [](std::optional<Token> token) { return token ? json::Value(*token) : nullptr; };
  call.reply(json::Object{{"name", model->name},
                          {"trained_context", graph.trained_context},
                          {"vocabulary_size", model->tokenizer->size()},
                          {"embedding_size", model->abilities.rerank ? 0 : graph[graph.pooled].width},
                          {"bos_token", id_of(model->tokenizer->bos())},
                          {"eos_token", id_of(model->tokenizer->eos())},
                          {"capabilities", capabilities(model->abilities)},
                          {"template", model->template_source},
                          {"metadata", std::move(entries)}});
}

void load_served(Call& call) {
  const service::Usage usage = call.service().load({}, call.gone());
  const std::vector<scheduler::Snapshot::Model> loaded = call.service().snapshot().models;
  if (loaded.empty()) fail("the model's process ended as soon as it had loaded");
  call.warn(usage.warnings);
  call.warn(loaded.front().plan.warnings);
  call.reply(plan::to_json(loaded.front().plan, {}).set("context", usage.context));
}

void tokenize_bytes(Call& call, const std::string& bytes) {
  const text::Segment segment{bytes, call.body()["parse_special"].boolean().value_or(false)};
  const bool add_special = call.body()["add_special"].boolean().value_or(false);
  const std::vector<Token> tokens = encode_for(call, *call.service().open({})->tokenizer, segment, add_special);
  call.reserve(cost_of_number * tokens.size());
  call.reply(json::Object{{"tokens", json::array_of(tokens)}});
}

std::string bytes_of_tokens(Call& call) {
  const std::vector<Token> tokens = read_tokens(call.body()["tokens"]);
  const bool special = call.body()["special"].boolean().value_or(false);
  const std::shared_ptr<const text::Tokenizer> tokenizer = call.service().open({})->tokenizer;
  service::check_tokens(tokens, *tokenizer);
  const auto text_of = [&](Token token) { return special ? tokenizer->spelling(token) : tokenizer->piece(token); };
  std::size_t size = 0;
  for (const Token token : tokens) size += text_of(token).size();
  call.reserve(4 * size);  // the text, and its copies on the way out
  std::string bytes;
  for (const Token token : tokens) bytes += text_of(token);
  return bytes;
}

}  // namespace

void answer_library_call(const library::Request& request, service::Service& service, BodyBudget& budget,
                         std::stop_token stop, const SendReply& send) {
  LibraryExchange exchange(request, std::move(stop), send);
  Call call(exchange, service, budget, Protocol::openai, "");
  call.body();  // so that options that nothing reads are warned of
  const auto flag = [&call](std::string_view name) { return call.body()[name].boolean(); };
  switch (request.kind) {
    case Verb::plan:
      return call.reply(plan_for(call, {}));
    case Verb::describe:
      return describe_served(call);
    case Verb::load:
      return load_served(call);
    case Verb::generate:
      return openai::completions(call);
    case Verb::chat:
      return openai::answer_chat(call, {flag("truncate").value_or(false), call.body()["template"].string()});
    case Verb::embed:
      return openai::answer_embeddings(call, flag("normalize").value_or(true), flag("truncate").value_or(false));
    case Verb::tokenize:
      return tokenize_bytes(call, request.bytes);
    case Verb::detokenize:
      exchange.reply_with_bytes(bytes_of_tokens(call));
      return call.reply(json::Object());
    default:
      fail("this snug program is older than libsnug, and lacks that call");
  }
}

library::Reply current_library_failure() {
  try {
    throw;
  } catch (const scheduler::Refused& error) {
    return library::failure(SNUG_NO_MEMORY, error.what(), plan::to_json(error.refusal()));
  } catch (const service::TooLong& error) {
    return library::failure(SNUG_TOO_LONG, error.what(), {{"tokens", error.tokens()}, {"context", error.context()}});
  } catch (const store::NotFound& error) {
    return library::failure(SNUG_NOT_FOUND, error.what());
  } catch (const http::StatusError& error) {
    return library::failure(SNUG_NO_MEMORY, error.what());  // only the budget for requests throws one here
  } catch (const std::exception&) {
    return library::current_failure();
  }
}

}  // namespace snug::api
