#include "cli/perplexity.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/strings.h"
#include "cli/input.h"
#include "cli/model.h"
#include "os/accounting.h"
#include "os/memory.h"
#include "text/tokenizer.h"

namespace snug::cli {
namespace {

constexpr int rows_of_logits = 128;  // in a pass, at most: the plan has fewer where memory is short

// Without the marks that only tell which editor saved it, and without the last line's end.
std::string read_text(const std::filesystem::path& path) {
  std::error_code unknown;  // as of a pipe
  const Bytes size = std::filesystem::file_size(path, unknown);
  if (!unknown && size <= max_input) require_room_for_input(size, os::read_host_memory());
  std::string text = read_text_file(path, max_input);
  std::size_t kept = 0;
  for (std::size_t i = text.size() - without_byte_order_mark(text).size(); i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// The text in whole chunks, each of which starts as a prompt does.
std::vector<Token> chunks_of(std::string text, const gguf::Header& model, const Options& options) {
  const text::Tokenizer tokenizer(model.metadata);
  std::vector<Token> tokens = tokenizer.encode_prompt(std::array{text::Segment{.text = std::move(text)}});
  const auto context = static_cast<std::size_t>(*options.wishes.context);
  if (tokens.size() < context) {
    fail("{} has {} tokens, too few for a chunk of {}: use a longer text, or a smaller --ctx", options.text_file,
         tokens.size(), context);
  }
  std::size_t chunks = tokens.size() / context;
  if (options.chunks) chunks = std::min<std::size_t>(chunks, *options.chunks);
  tokens.resize(chunks * context);
  tokens.shrink_to_fit();
  const std::vector<Token> start = tokenizer.encode_prompt({});
  for (std::size_t chunk = 0; chunk < chunks; ++chunk) std::ranges::copy(start, &tokens[chunk * context]);
  return tokens;
}

// Of the tokens' negative log probabilities.
struct Losses {
  std::int64_t count = 0;
  double sum = 0;
  double squares = 0;

  void add(double loss) {
    ++count;
    sum += loss;
    squares += loss * loss;
  }

  double mean() const { return sum / static_cast<double>(count); }

  double error_of_mean() const {
    const double variance = squares / static_cast<double>(count) - mean() * mean();
    return std::sqrt(std::max(variance, 0.0) / static_cast<double>(count - 1));
  }
};

}  // namespace

Perplexity measure_perplexity(const Options& options, Console& console) {
  Options sized = options;
  const int context = *options.wishes.context;
  sized.wishes.draft_tokens = rows_of_logits - 1;

  // The text and the tokenizer are gone before the plan gives their memory to the model.
  std::string text = read_text(options.text_file);
  const std::vector<Token> tokens =
      chunks_of(std::move(text), gguf::open(obtain_model(options, console)).header, options);
  os::trim_heap();
  os::restart_resident_peak();
  LoadedModel model(sized, console);
  if (model.graph().purpose != graph::Purpose::answers) {
    fail(Failure::usage, "this model gives embeddings or scores, and predicts no text");
  }

  // The first half of a chunk only gives the rest something to go on.
  const int unscored = context / 2 + 1;
  Losses losses;
  ProgressDisplay progress(console, Unit::tokens);
  for (auto chunk = tokens.begin(); chunk != tokens.end(); chunk += context) {
    const auto before = static_cast<std::uint64_t>(chunk - tokens.begin());
    model.worker().submit({.id = before,
                           .prompt = {chunk, chunk + unscored},
                           .top_logprobs = 0,
                           .dictated = {chunk + unscored, chunk + context}});
    int read = 0;
    for (int scored = 0; unscored + scored < context;) {
      progress.update("scoring", before + static_cast<std::uint64_t>(read + scored), tokens.size());
      const std::optional<scheduler::Event> event = model.next_event();
      if (!event) continue;
      read = event->prompt_done;
      if (!event->token) continue;
      losses.add(-event->logprob);
      ++scored;
    }
  }
  const double value = std::exp(losses.mean());
  if (!std::isfinite(value)) fail("the perplexity is not a number: the model's weights are probably damaged");
  return {.value = value,
          .error = value * losses.error_of_mean(),
          .chunks = static_cast<int>(std::ssize(tokens) / context),
          .scored_tokens = losses.count,
          .peak_bytes = model.worker().peak_resident_bytes() + os::peak_resident_bytes(),
          .plan = model.worker().plan()};
}

}  // namespace snug::cli
