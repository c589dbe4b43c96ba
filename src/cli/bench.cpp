#include "cli/bench.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "cli/model.h"
#include "cli/progress_display.h"
#include "engine/stopwatch.h"
#include "os/memory.h"
#include "os/processor.h"
#include "plan/spread.h"
#include "scheduler/bandwidth.h"
#include "scheduler/integer_peak.h"

namespace snug::cli {
namespace {

constexpr int warm_up_prompt = 32;
constexpr int warm_up_answer = 4;

// Some passes together.
struct Tally {
  double tokens = 0;
  int passes = 0;
  double seconds = 0;
  std::vector<double> laps;  // as engine::Lap

  void add(const Tally& other) {
    tokens += other.tokens;
    passes += other.passes;
    seconds += other.seconds;
    laps.resize(std::max(laps.size(), other.laps.size()));
    for (std::size_t i = 0; i < other.laps.size(); ++i) laps[i] += other.laps[i];
  }
};

// Adds up a run's events. Requests reach the worker one by one, so a pass at either end may lack some sequences.
class RunTally {
 public:
  explicit RunTally(std::size_t sequences) : sequences_(sequences) {}

  void note(const scheduler::Event& event, int tokens) {
    if (event.pass_end != end_) {
      close_pass();
      const auto start = all_.passes == 0 ? event.pass_start : end_;
      pass_ = {.passes = 1, .seconds = std::chrono::duration<double>(event.pass_end - start).count()};
      end_ = event.pass_end;
    }
    pass_.add({.tokens = static_cast<double>(tokens), .laps = {event.laps.begin(), event.laps.end()}});
    if (present_ == 0 || event.id != last_id_) ++present_;
    last_id_ = event.id;
  }

  // Of the passes that had every sequence, if those are asked for and there were any.
  Tally finish(bool only_full) {
    close_pass();
    return only_full && full_.passes > 0 ? full_ : all_;
  }

 private:
  void close_pass() {
    all_.add(pass_);
    if (std::exchange(present_, 0) == sequences_) full_.add(pass_);
  }

  std::size_t sequences_;
  std::size_t present_ = 0;
  engine::RequestId last_id_ = 0;
  std::chrono::steady_clock::time_point end_;
  Tally pass_;
  Tally all_;
  Tally full_;
};

std::vector<ProfileRow> profile_of(const Tally& tally, const std::vector<NodeWork>& nodes) {
  constexpr std::array<const char*, engine::Lap::first_node> lap_names = {"drafting", "GPUs", "waiting for the disk",
                                                                          "sampling"};
  std::vector<ProfileRow> rows;
  double left = tally.seconds;
  for (std::size_t i = 0; i < tally.laps.size(); ++i) {
    if (tally.laps[i] == 0) continue;
    const NodeWork lap = i < lap_names.size() ? NodeWork{lap_names[i]} : nodes[i - lap_names.size()];
    auto row = std::ranges::find_if(rows, [&](auto& old) { return old.name == lap.name && old.types == lap.types; });
    if (row == rows.end()) row = rows.insert(row, {{lap.name, lap.types}});
    row->work += lap.work;
    row->seconds += tally.laps[i] / tally.tokens;
    left -= tally.laps[i];
  }
  rows.push_back({{"between passes"}, left / tally.tokens});
  std::ranges::sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

TestResult summarise(const std::vector<Tally>& runs, const graph::Graph& model, const PassShape& pass) {
  if (runs.empty()) return {};
  TestResult result;
  Tally total;
  const auto count = static_cast<double>(runs.size());
  for (const Tally& run : runs) {
    total.add(run);
    result.mean += run.tokens / run.seconds / count;
  }
  double squares = 0;
  for (const Tally& run : runs) squares += std::pow(run.tokens / run.seconds - result.mean, 2);
  result.deviation = std::sqrt(squares / std::max(count - 1, 1.0));
  result.pass_seconds = total.seconds / total.passes;
  std::vector<NodeWork> nodes;
  for (const graph::Node& node : model.nodes) result.work += nodes.emplace_back(work_of(model, node, pass)).work;
  if (!total.laps.empty()) result.profile = profile_of(total, nodes);
  return result;
}

engine::Output output_of(const graph::Graph& model) {
  if (model.purpose == graph::Purpose::answers) return engine::Output::answer;
  return model.purpose == graph::Purpose::scores ? engine::Output::score : engine::Output::embedding;
}

// What each sequence does in a run.
struct Trial {
  int fed = 1;
  int drawn = 1;
  int checked = 0;  // drafted tokens in each pass, all of them right
};

class Bench {
 public:
  Bench(LoadedModel& model, const Options& options, Console& console)
      : model_(model),
        draft_tokens_(options.wishes.draft_tokens),
        profiled_(options.bench.profile),
        progress_(console, Unit::tokens),
        prefixes_(static_cast<std::size_t>(model.worker().plan().parallel)) {}

  // From now on, each sequence starts with `tokens` that are in the KV cache.
  void fill(int tokens) {
    for (std::vector<Token>& prefix : prefixes_) prefix = extended({}, tokens);
    run("filling the context", prefixes_, {.fed = tokens});
  }

  Tally time(std::string_view step, Trial trial) {
    std::vector<std::vector<Token>> prompts;
    prompts.reserve(prefixes_.size());
    for (const std::vector<Token>& prefix : prefixes_) prompts.push_back(extended(prefix, trial.fed));
    return run(step, prompts, trial);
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

  void submit(const std::vector<Token>& prompt, Trial trial) {
    // An answer of random weights soon repeats one token, whose experts would then always be at hand.
    const bool speculates = draft_tokens_ > 0 && model_.worker().plan().draft_tokens > 0;
    engine::Sampling sampling{.temperature = 0, .repeat_penalty = 1};
    if (!speculates) sampling = {.seed = next_id_, .uniform = true};
    model_.worker().submit({.id = next_id_++,
                            .prompt = prompt,
                            .sampling = sampling,
                            .max_tokens = trial.drawn,
                            .output = output_of(model_.graph()),
                            .dictated = extended({}, trial.checked > 0 ? trial.drawn : 0),
                            .most_drafted = trial.checked > 0 ? trial.checked : draft_tokens_,
                            .profiled = profiled_});
  }

  Tally run(std::string_view step, const std::vector<std::vector<Token>>& prompts, Trial trial) {
    const engine::RequestId first = next_id_;
    for (const std::vector<Token>& prompt : prompts) submit(prompt, trial);
    // The last token drawn is never fed back.
    const std::uint64_t total = prompts.size() * static_cast<std::uint64_t>(trial.fed + trial.drawn - 1);
    const int depth = static_cast<int>(prompts.front().size()) - trial.fed;
    std::vector<int> counts(prompts.size());  // of each sequence's tokens past the depth
    std::uint64_t done = 0;
    RunTally tally(prompts.size());
    for (std::size_t running = prompts.size(); running > 0;) {
      progress_.update(step, done, total);
      const std::optional<scheduler::Event> event = model_.next_event();
      if (!event) continue;
      int& count = counts.at(event->id - first);
      const int added =
          count < trial.fed ? std::max(event->prompt_done - depth - count, 0) : int{event->token.has_value()};
      count += added;
      done += static_cast<std::uint64_t>(added);
      tally.note(*event, added);
      if (event->finish) --running;
      if (event->prompt_reused != depth) reused_the_depth_ = false;
    }
    const bool all_fit = prompts.size() * static_cast<std::uint64_t>(depth) + total <=
                         static_cast<std::uint64_t>(model_.worker().plan().kv_tokens);
    return tally.finish(trial.drawn > 1 && all_fit);
  }

  LoadedModel& model_;
  int draft_tokens_;
  bool profiled_;
  ProgressDisplay progress_;
  std::vector<std::vector<Token>> prefixes_;  // one for each sequence
  std::mt19937 random_{1};                    // every run feeds the same tokens
  std::uint64_t starts_ = 0;
  engine::RequestId next_id_ = 1;
  bool reused_the_depth_ = true;
};

int context_needed(const BenchOptions& tests) { return std::max(tests.depth + std::max(tests.prompt, tests.gen), 1); }

Options sized_for_tests(Options options) {
  const BenchOptions& tests = options.bench;
  plan::Wishes& wishes = options.wishes;
  const int needed = context_needed(tests);
  // Generation starts from one token of its own. In a context without room for that, it is a token shorter.
  wishes.context = wishes.context.value_or(std::max(needed, tests.depth + tests.gen + 1));
  if (*wishes.context < needed) {
    fail(Failure::usage, "these tests need a context of {} tokens, and --ctx is {}", needed, *wishes.context);
  }
  if (tests.check == 0) return options;
  if (wishes.parallel > 1 || wishes.draft_tokens > 0) {
    fail(Failure::usage, "--check compares with one plain sequence: leave out --parallel, --draft and --draft-tokens");
  }
  if (tests.gen <= tests.check) fail(Failure::usage, "--check {0} needs a --gen of more than {0}", tests.check);
  wishes.draft_tokens = tests.check;
  return options;
}

void check_tests(const BenchOptions& tests, const graph::Graph& model, const plan::Plan& plan, Console& console) {
  if (tests.profile && plan::is_spread(plan)) fail(Failure::usage, "--profile times one host, and the model is spread");
  if (model.purpose != graph::Purpose::answers) {
    if (tests.check > 0) fail(Failure::usage, "this model does not answer, so it has no drafts to --check");
    if (tests.depth == 0 && tests.prompt <= plan.context) return;
    fail(Failure::usage,
         "this model does not answer, and reads each input from its start: use --depth 0, and a --prompt of up to {}",
         plan.context);
  }
  if (plan.draft_tokens < tests.check) {
    fail(Failure::memory, "the memory has room to check {} drafted tokens at once, and --check is {}",
         plan.draft_tokens, tests.check);
  }
  if (plan.kv_tokens / plan.parallel < context_needed(tests)) {
    console.warn(fmt::format("the KV cache holds {} tokens, too few for {} sequences of {}, so they will take turns",
                             plan.kv_tokens, plan.parallel, context_needed(tests)));
  }
}

BenchResult run_tests(const Options& options, Console& console) {
  const BenchOptions& tests = options.bench;
  LoadedModel model(sized_for_tests(options), console);
  const graph::Graph& graph = model.graph();
  const plan::Plan plan = model.worker().plan();
  check_tests(tests, graph, plan, console);
  const bool answers = graph.purpose == graph::Purpose::answers;

  Bench bench(model, options, console);
  bench.time("warming up", {std::clamp(tests.prompt, 1, warm_up_prompt), answers ? warm_up_answer : 1});
  if (tests.depth > 0) bench.fill(tests.depth);
  const auto step = [&](std::string_view name, int run) { return fmt::format("{} {}/{}", name, run, tests.repeat); };
  std::vector<Tally> prompts;
  std::vector<Tally> gens;
  std::vector<Tally> checks;
  for (int run = 1; run <= tests.repeat && tests.prompt > 0; ++run) {
    prompts.push_back(bench.time(step("prompt", run), {.fed = tests.prompt}));
  }
  // These two are compared, so they take turns.
  const Trial checking{.drawn = tests.gen - tests.gen % (tests.check + 1), .checked = tests.check};
  for (int run = 1; run <= tests.repeat && tests.gen > 0 && answers; ++run) {
    gens.push_back(bench.time(step("generation", run), {.drawn = tests.gen}));
    if (tests.check > 0) checks.push_back(bench.time(step("checking", run), checking));
  }
  if (!bench.reused_the_depth()) console.warn("some tests did not start at their depth, so the speeds are not exact");

  const auto shape = [&](int tokens, int outputs, int length) {
    const double seen = graph.causal ? tests.depth + (length + 1) / 2.0 : length;
    return PassShape{plan.parallel, tokens, outputs, seen, plan.kv_type};
  };
  return {.prompt = summarise(prompts, graph, shape(tests.prompt, 1, tests.prompt)),
          .gen = summarise(gens, graph, shape(1, 1, tests.gen)),
          .check = summarise(checks, graph, shape(tests.check + 1, tests.check + 1, checking.drawn)),
          .peak_bytes = model.worker().peak_resident_bytes() + os::peak_resident_bytes(),
          .plan = model.worker().plan()};
}

}  // namespace

// The limits are measured anew, since a machine's speed drifts, and in the memory that the worker has given back.
BenchResult measure(const Options& options, Console& console) {
  BenchResult result = run_tests(options, console);
  if (plan::is_spread(result.plan)) return result;
  if (std::ranges::count(result.plan.devices, plan::DeviceKind::gpu, &plan::DevicePlan::kind) > 0) return result;
  const int cores = std::min(result.plan.threads, os::usable_cores());
  // Each is a moment's reading, which other work can only lower.
  for (int reading = 0; reading < 4; ++reading) {
    result.limit = {
        .bytes = std::max(result.limit.bytes, scheduler::measure_memory_bandwidth(cores, 8 * MiB)),
        .multiply_adds = std::max(result.limit.multiply_adds, scheduler::measure_integer_peak(cores, true))};
  }
  return result;
}

}  // namespace snug::cli
