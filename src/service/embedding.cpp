// Embeddings and scores.
#include <algorithm>
#include <cmath>
#include <functional>

#include "service/state.h"

namespace snug::service {
namespace {

constexpr std::size_t max_inputs = 16384;
constexpr std::size_t max_numbers = std::size_t{1} << 23;  // of all embeddings together
constexpr std::size_t most_submitted = 64;                 // at once, since a pair holds a copy of the query

// A text's first tokens, and how many it has.
struct Text {
  std::vector<Token> tokens;
  std::int64_t size = 0;

  void add(std::span<const Token> more, int context) {
    const std::span<const Token> kept = more.first(std::min(more.size(), context - tokens.size()));
    tokens.insert(tokens.end(), kept.begin(), kept.end());
    size += std::ssize(more);
  }

  // Tokenizing takes many times a text's size in memory, so a huge one goes in pieces, each far longer than a context.
  void add(std::string_view text, const text::Tokenizer& tokenizer, int context) {
    const std::size_t piece_bytes = 256 * KiB + std::size_t{16} * context;
    while (!text.empty()) {
      const text::Segment piece{std::string(text.substr(0, piece_bytes))};
      add(encode_in_turn({&piece, 1}, tokenizer), context);
      text.remove_prefix(piece.text.size());
    }
  }
};

// A text, or a query and a text, with the tokens that the model wants around them.
struct Input {
  const text::Frame* frame = nullptr;
  const Text* query = nullptr;
  Text text;

  std::int64_t frame_size() const {
    return std::ssize(frame->start) + (query != nullptr ? std::ssize(frame->between) : 0) + std::ssize(frame->end);
  }
  std::int64_t query_size() const { return query != nullptr ? query->size : 0; }
  std::int64_t size() const { return frame_size() + query_size() + text.size; }

  void check(int context, bool truncate) const {
    if (size() > context && (!truncate || frame_size() >= context)) throw TooLong(size(), context);
  }

  // Of a pair that is too long, the longer text loses its end first.
  engine::Request within(int context) const {
    const std::int64_t room = context - frame_size();
    const std::int64_t half = (room + (query_size() > text.size ? 1 : 0)) / 2;
    const std::int64_t of_query = std::min(query_size(), std::max(room - text.size, half));
    engine::Request request{.prompt = frame->start};
    const auto add = [&](const std::vector<Token>& tokens, std::int64_t count) {
      request.prompt.insert(request.prompt.end(), tokens.begin(), tokens.begin() + count);
    };
    if (query != nullptr) {
      add(query->tokens, of_query);
      add(frame->between, std::ssize(frame->between));
      request.second_text = static_cast<int>(request.prompt.size());
    }
    add(text.tokens, std::min(text.size, room - of_query));
    add(frame->end, std::ssize(frame->end));
    request.output = query != nullptr ? engine::Output::score : engine::Output::embedding;
    return request;
  }
};

// One that starts with a token comes from a caller who has added the model's own.
Input read_input(const Raw& raw, const text::Tokenizer& tokenizer, int context) {
  static const text::Frame bare;
  Input input{.frame = !raw.empty() && std::holds_alternative<Token>(raw.front()) ? &bare : &tokenizer.frame()};
  for (const auto& part : raw) {
    if (const auto* token = std::get_if<Token>(&part)) {
      check_tokens({token, 1}, tokenizer);
      input.text.add({token, 1}, context);
    } else {
      input.text.add(std::get<std::string>(part), tokenizer, context);
    }
  }
  return input;
}

void check_count(std::size_t count, std::string_view what) {
  if (count > max_inputs)
    fail(Failure::usage, "there are {} {}, and the limit is {} a request", count, what, max_inputs);
}

using Take = std::function<void(std::size_t index, std::span<const float> result)>;

// Refuses what it can before the model is loaded.
Usage run(Errand& errand, std::span<const Input> inputs, bool truncate, const std::stop_token& stop, const Take& take) {
  for (const Input& input : inputs) {
    if (input.size() == 0) fail(Failure::usage, "input {} is empty", &input - inputs.data());
    input.check(errand.context(), truncate);
  }
  scheduler::Turn& turn = errand.acquire(stop);
  std::int64_t dropped = 0;
  for (const Input& input : inputs) {
    input.check(errand.context(), truncate);
    dropped += std::max<std::int64_t>(input.size() - errand.context(), 0);
  }
  if (dropped > 0)
    errand.report_dropped(static_cast<int>(std::min<std::int64_t>(dropped, INT32_MAX)), "the input's end");

  const auto start = std::chrono::steady_clock::now();
  for (std::size_t submitted = 0, done = 0; done < inputs.size();) {
    for (; submitted < std::min(inputs.size(), done + most_submitted); ++submitted) {
      engine::Request request = inputs[submitted].within(errand.context());
      request.id = submitted;
      turn.submit(std::move(request));
    }
    const scheduler::Event event = turn.next();
    if (!event.finish) continue;
    if (!std::ranges::all_of(event.pooled, [](float number) { return std::isfinite(number); })) {
      fail("the model gave no finite numbers for input {}, so its file may be damaged", event.id);
    }
    take(event.id, event.pooled);
    errand.usage().prompt_tokens += event.prompt_done;
    errand.usage().reused_tokens += event.prompt_reused;
    errand.usage().prompt_time = std::chrono::steady_clock::now() - start;
    ++done;
  }
  return errand.finish();
}

void normalise(std::span<float> numbers) {
  double squares = 0;
  for (const double number : numbers) squares += number * number;
  if (squares == 0) return;
  const double length = std::sqrt(squares);
  for (float& number : numbers) number = static_cast<float>(number / length);
}

}  // namespace

Embeddings Service::embed(const EmbeddingJob& job, const std::function<void(std::size_t)>& accepted,
                          const std::stop_token& stop) {
  check_count(job.inputs.size(), "inputs");
  if (job.dimensions.value_or(1) < 1)
    fail(Failure::usage, "dimensions is {}, and must be 1 or more", job.dimensions.value_or(0));
  Errand errand(*state_, job.target);
  const Model& model = errand.model();
  if (model.abilities.rerank) throw Unsupported(fmt::format("{:?} is a reranker, and gives no embeddings", model.name));

  const graph::Graph& graph = *model.weights.graph;
  const int width = graph[graph.pooled].width;
  const int asked = job.dimensions.value_or(width);
  if (asked > width) {
    errand.usage().warnings.push_back(fmt::format("dimensions is {}, but the model gives only {}", asked, width));
  }
  const auto dimensions = static_cast<std::size_t>(std::min(asked, width));
  if (job.inputs.size() * dimensions > max_numbers) {
    fail(Failure::usage, "there are {} inputs, and the limit is {} a request for embeddings of {} numbers",
         job.inputs.size(), max_numbers / dimensions, dimensions);
  }
  accepted(job.inputs.size() * dimensions);

  std::vector<Input> inputs;
  inputs.reserve(job.inputs.size());
  for (const Raw& raw : job.inputs) inputs.push_back(read_input(raw, *model.tokenizer, errand.context()));
  Embeddings result{.vectors = std::vector<std::vector<float>>(inputs.size())};
  result.usage = run(errand, inputs, job.truncate, stop, [&](std::size_t index, std::span<const float> numbers) {
    numbers = numbers.first(dimensions);
    result.vectors.at(index).assign(numbers.begin(), numbers.end());
    if (job.normalise) normalise(result.vectors[index]);
  });
  return result;
}

Scores Service::rerank(const RerankJob& job, const std::stop_token& stop) {
  check_count(job.documents.size(), "documents");
  Errand errand(*state_, job.target);
  const Model& model = errand.model();
  if (!model.abilities.rerank)
    throw Unsupported(fmt::format("{:?} is no reranker: it has no head that gives scores", model.name));

  const text::Tokenizer& tokenizer = *model.tokenizer;
  Text query;
  query.add(job.query, tokenizer, errand.context());
  std::vector<Input> inputs(job.documents.size(), {.frame = &tokenizer.frame(), .query = &query});
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].text.add(job.documents[i], tokenizer, errand.context());
  Scores result{.scores = std::vector<float>(inputs.size())};
  result.usage = run(errand, inputs, job.truncate, stop, [&](std::size_t index, std::span<const float> classes) {
    result.scores.at(index) = classes.front();
  });
  return result;
}

}  // namespace snug::service
