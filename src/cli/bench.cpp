#include "cli/bench.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "cli/model.h"
#include "cli/progress_display.h"
#include "os/memory.h"

namespace snug::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int warm_up_prompt = 32;
constexpr int warm_up_answer = 4;

Speed summarise(const std::vector<double>& speeds) {
  if (speeds.empty()) return {};
  const auto count = static_cast<double>(speeds.size());
  const double mean = std::accumulate(speeds.begin(), speeds.end(), 0.0) / count;
  double squares = 0;
  for (const double speed : speeds) squares += (speed - mean) * (speed - mean);
  return {mean, std::sqrt(squares / std::max(count - 1, 1.0))};
}

engine::Output output_of(const graph::Graph& model) {
  if (model.purpose == graph::Purpose::answers) return engine::Output::answer;
  return model.purpose == graph::Purpose::scores ? engine::Output::score : engine::Output::embedding;
}

class Bench {
 public:
  Bench(LoadedModel& model, Console& console)
      : model_(model),
        progress_(console, Unit::tokens),
        prefixes_(static_cast<std::size_t>(model.worker().plan().parallel)) {}

  // From now on, each sequence starts with `tokens` that are in the KV cache.
  void fill(int tokens) {
    for (std::vector<Token>& prefix : prefixes_) prefix = extended({}, tokens);
    run("filling the context", prefixes_, tokens, 1);
  }

  // Feeds each sequence `fed` new tokens, has it draw `drawn`, and returns the tokens a second that went through.
  double time(std::string_view step, int fed, int drawn) {
    std::vector<std::vector<Token>> prompts;
    prompts.reserve(prefixes_.size());
    for (const std::vector<Token>& prefix : prefixes_) prompts.push_back(extended(prefix, fed));
    return run(step, prompts, fed, drawn);
  }

  // Whether each run found exactly its depth in the KV cache, so that it timed the tokens that it counted.
  bool reused_the_depth() const { return reused_the_depth_; }

 private:
  // The first new token differs from those of the runs before, so that the engine has nothing to reuse from there on.
  std::vector<Token> extended(std::vector<Token> tokens, int count) {
    const auto vocabulary = static_cast<std::uint64_t>(model_.graph().vocabulary);
    for (int i = 0; i < count; ++i) tokens.push_back(static_cast<Token>((i == 0 ? ++starts_ : random_()) % vocabulary));
    return tokens;
  }

  double run(std::string_view step, const std::vector<std::vector<Token>>& prompts, int fed, int drawn) {
    const engine::RequestId first = next_id_;
    for (const std::vector<Token>& prompt : prompts) {
      // An answer of random weights soon repeats one token, whose experts would then always be at hand.
      const engine::Sampling sampling{
          .temperature = 0, .repeat_penalty = 1, .seed = next_id_, .uniform = model_.worker().plan().draft_tokens == 0};
      model_.worker().submit({.id = next_id_++,
                              .prompt = prompt,
                              .sampling = sampling,
                              .max_tokens = drawn,
                              .output = output_of(model_.graph())});
    }
    // The last token drawn is never fed back.
    const std::uint64_t total = prompts.size() * static_cast<std::uint64_t>(fed + drawn - 1);
    const int depth = static_cast<int>(prompts.front().size()) - fed;
    std::vector<int> counts(prompts.size());  // of each sequence's tokens past the depth
    std::uint64_t done = 0;
    Clock::time_point start = Clock::time_point::max();
    Clock::time_point end;
    for (std::size_t running = prompts.size(); running > 0;) {
      progress_.update(step, done, total);
      const std::optional<scheduler::Event> event = model_.next_event();
      if (!event) continue;
      start = std::min(start, event->pass_start);
      end = event->pass_end;
      int& count = counts.at(event->id - first);
      const int added = count < fed ? std::max(event->prompt_done - depth - count, 0) : int{event->token.has_value()};
      count += added;
      done += static_cast<std::uint64_t>(added);
      if (event->finish) --running;
      if (event->prompt_reused != depth) reused_the_depth_ = false;
    }
    return static_cast<double>(done) / std::chrono::duration<double>(end - start).count();
  }

  LoadedModel& model_;
  ProgressDisplay progress_;
  std::vector<std::vector<Token>> prefixes_;  // one for each sequence
  std::mt19937 random_{1};                    // every run feeds the same tokens
  std::uint64_t starts_ = 0;
  engine::RequestId next_id_ = 1;
  bool reused_the_depth_ = true;
};

}  // namespace

BenchResult measure(const Options& options, Console& console) {
  const BenchOptions& tests = options.bench;
  const int needed = std::max(tests.depth + std::max(tests.prompt, tests.gen), 1);
  Options sized = options;
  // Generation starts from one token of its own. In a context without room for that, it is a token shorter.
  sized.wishes.context = options.wishes.context.value_or(std::max(needed, tests.depth + tests.gen + 1));
  if (*sized.wishes.context < needed) {
    fail(Failure::usage, "these tests need a context of {} tokens, and --ctx is {}", needed, *sized.wishes.context);
  }

  LoadedModel model(sized, console);
  const plan::Plan plan = model.worker().plan();
  const bool answers = model.graph().purpose == graph::Purpose::answers;
  if (!answers && (tests.depth > 0 || tests.prompt > plan.context)) {
    fail(Failure::usage,
         "this model does not answer, and reads each input from its start: use --depth 0, and a --prompt of up to {}",
         plan.context);
  }
  if (answers && plan.kv_tokens / plan.parallel < needed) {
    console.warn(fmt::format("the KV cache holds {} tokens, too few for {} sequences of {}, so they will take turns",
                             plan.kv_tokens, plan.parallel, needed));
  }

  Bench bench(model, console);
  bench.time("warming up", std::clamp(tests.prompt, 1, warm_up_prompt), answers ? warm_up_answer : 1);
  if (tests.depth > 0) bench.fill(tests.depth);
  const auto repeat = [&](std::string_view name, int fed, int drawn) {
    std::vector<double> speeds;
    for (int i = 1; i <= tests.repeat && fed > 0 && drawn > 0; ++i) {
      speeds.push_back(bench.time(fmt::format("{} {}/{}", name, i, tests.repeat), fed, drawn));
    }
    return summarise(speeds);
  };
  BenchResult result{.prompt = repeat("prompt", tests.prompt, 1),
                     .gen = repeat("generation", 1, answers ? tests.gen : 0)};
  if (!bench.reused_the_depth()) console.warn("some tests did not start at their depth, so the speeds are not exact");
  result.peak_bytes = model.worker().peak_resident_bytes() + os::peak_resident_bytes();
  result.plan = model.worker().plan();
  return result;
}

}  // namespace snug::cli
