// The list of llama-server's routes, and the short ones: tokens, templates, embeddings and ranks.
#include <algorithm>
#include <numeric>

#include "api/jobs.h"
#include "api/llama/llama.h"
#include "api/openai/openai.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "text/unicode.h"

namespace snug::api {
namespace {

void health(Call& call) { call.reply(json::Object{{"status", "ok"}}); }

json::Object token_json(Token token, const text::Tokenizer& tokenizer) {
  const std::string_view piece = tokenizer.spelling(token);
  const bool is_text = text::valid_prefix_size(piece) == piece.size();
  return {{"id", token}, {"piece", is_text ? json::Value(piece) : bytes_json(piece)}};
}

void tokenize(Call& call) {
  const Field body = call.body();
  const text::Segment segment{body["content"].string().value_or(""), body["parse_special"].boolean().value_or(true)};
  const bool add_special = body["add_special"].boolean().value_or(false);
  const bool with_pieces = body["with_pieces"].boolean().value_or(false);
  const auto model = call.service().open(read_target(body));
  const text::Tokenizer& tokenizer = *model->tokenizer;

  const std::vector<Token> ids = encode_for(call, tokenizer, segment, add_special);
  call.reserve((with_pieces ? cost_of_small_object : cost_of_number) * ids.size());
  json::Array tokens;
  tokens.reserve(ids.size());
  for (const Token token : ids) {
    tokens.push_back(with_pieces ? json::Value(token_json(token, tokenizer)) : token);
  }
  json::Object reply;
  reply.append("tokens", std::move(tokens));
  call.reply(std::move(reply));
}

void detokenize(Call& call) {
  const Field field = call.body()["tokens"];
  const std::vector<Token> tokens = read_tokens(field);
  const auto model = call.service().open(read_target(call.body()));
  std::size_t size = 0;
  for (const Token token : tokens) {
    if (token < 0 || static_cast<std::size_t>(token) >= model->tokenizer->size()) {
      field.refuse(fmt::format("holds {}, and the model's ids go from 0 to {}", token, model->tokenizer->size() - 1));
    }
    size += model->tokenizer->spelling(token).size();
  }
  call.reserve(4 * size);  // the text, and its copies on the way out
  call.reply(json::Object{{"content", spelled(tokens, *model->tokenizer)}});
}

void apply_template(Call& call) {
  const service::Target target = read_target(call.body());
  service::Chat chat = openai::read_chat(call.body());
  call.reply(json::Object{{"prompt", render(call, target, std::move(chat)).text}});
}

void embedding(Call& call) {
  const int norm = call.body()["embd_normalize"].integer().value_or(2);
  if (norm != 2 && norm != -1) call.body()["embd_normalize"].refuse("must be 2 for unit length, or -1 for none");
  call.body()["encoding_format"].accept("float");
  const service::EmbeddingJob job{.target = read_target(call.body()),
                                  .inputs = read_raws(call.body()["content"] | call.body()["input"]),
                                  .normalise = norm == 2};
  const service::Embeddings embeddings = embed(call, job);
  json::Array list;
  for (const std::vector<float>& vector : embeddings.vectors) {
    json::Array rows;  // llama-server gives one for each token when it does not pool
    rows.emplace_back(json::array_of(vector));
    list.emplace_back(json::Object{{"index", list.size()}, {"embedding", rows}});
  }
  call.reply(std::move(list));
}

// `documents` asks for Jina's form, and `texts` for that of Text Embeddings Inference.
void rerank(Call& call) {
  const bool jina = !call.body()["texts"];
  service::RerankJob job{.target = read_target(call.body()),
                         .query = required_string(call.body()["query"]),
                         .truncate = call.body()["truncate"].boolean().value_or(false)};
  for (const Field& document : call.body()[jina ? "documents" : "texts"].required().items()) {
    job.documents.push_back(required_string(document.is_object() ? document["text"] : document));
  }
  const int top = call.body()["top_n"].integer().value_or(static_cast<int>(job.documents.size()));
  if (top < 0) call.body()["top_n"].refuse("cannot be negative");
  const bool with_text = call.body()[jina ? "return_documents" : "return_text"].boolean().value_or(false);
  call.done_reading();

  const service::Scores scored = call.service().rerank(job, call.gone());
  call.warn(scored.usage.warnings);
  std::vector<std::size_t> order(scored.scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) { return scored.scores[a] > scored.scores[b]; });
  order.resize(std::min(order.size(), static_cast<std::size_t>(top)));

  json::Array results;
  for (const std::size_t index : order) {
    json::Object result{{"index", index}, {jina ? "relevance_score" : "score", scored.scores[index]}};
    if (with_text && jina) result.append("document", json::Object{{"text", job.documents[index]}});
    if (with_text && !jina) result.append("text", job.documents[index]);
    results.emplace_back(std::move(result));
  }
  if (!jina) return call.reply(std::move(results));
  const int tokens = scored.usage.prompt_tokens;
  call.reply(json::Object{{"model", scored.usage.model},
                          {"object", "list"},
                          {"usage", json::Object{{"prompt_tokens", tokens}, {"total_tokens", tokens}}},
                          {"results", results}});
}

}  // namespace

std::vector<Route> llama_routes() {
  constexpr Protocol protocol = Protocol::llama;
  return {
      {"POST", "/completion", protocol, llama::completion},
      {"POST", "/completions", protocol, llama::completion},
      {"POST", "/infill", protocol, llama::infill},
      {"POST", "/tokenize", protocol, tokenize},
      {"POST", "/detokenize", protocol, detokenize},
      {"POST", "/apply-template", protocol, apply_template},
      {"POST", "/embedding", protocol, embedding},
      {"POST", "/embeddings", protocol, embedding},
      {"POST", "/rerank", protocol, rerank},
      {"POST", "/reranking", protocol, rerank},
      {"POST", "/v1/rerank", protocol, rerank},
      {"POST", "/v1/reranking", protocol, rerank},
      {"GET", "/health", protocol, health, false},
      {"GET", "/v1/health", protocol, health, false},
      {"GET", "/props", protocol, llama::props},
      {"GET", "/slots", protocol, llama::slots},
      {"GET", "/metrics", protocol, llama::metrics},
  };
}

}  // namespace snug::api
