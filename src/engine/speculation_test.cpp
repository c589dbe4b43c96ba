#include <deque>

#include "backends/accelerator.h"
#include "base/error.h"
#include "engine/test_engine.h"

namespace snug::engine::test {
namespace {

constexpr Sampling greedy{.temperature = 0, .repeat_penalty = 1};
constexpr Sampling penalised{.temperature = 0.3F, .top_k = 3, .presence_penalty = 0.1F, .frequency_penalty = 0.02F};

Request with(Sampling sampling, Request made) {
  sampling.seed = made.id;
  made.sampling = sampling;
  return made;
}

// Extra tokens are free.
double paged_seconds(Pass pass, double /*measured*/) { return pass == Pass::model ? 1 : 0.01; }

struct Outcome {
  std::map<RequestId, Answer> answers;
  int passes = 0;
  int drafted = 0;
  int accepted = 0;
  Bytes most_kv = 0;
  Bytes least_weights = GiB;
};

class SpeculationTest : public EngineTest {
 protected:
  ~SpeculationTest() override {
    loaded.reset();
    std::filesystem::remove(other_path);
  }

  // With room for a draft model as large as the model.
  plan::Plan drafting_plan(int parallel = 1) const {
    plan::Plan plan = make_plan(parallel);
    plan.draft_tokens = 7;
    plan.draft_batch_tokens = 16;
    plan.devices[0].peak *= 3;
    return plan;
  }

  DraftModel itself() const { return {&model, gguf::open({&path, 1}).parts}; }

  // The same weights, read otherwise: it agrees only in part.
  graph::Graph& variant(std::uint64_t vocabulary, float rope_base) {
    gguf::Header header = gguf::open({&path, 1}).header;
    header.metadata.set("llama.rope.freq_base", rope_base);
    for (gguf::Tensor& tensor : header.tensors) {
      if (tensor.name == "token_embd.weight" || tensor.name == "output.weight") tensor.shape[1] = vocabulary;
    }
    return graphs.emplace_back(models::build_graph(header));
  }

  DraftModel similar(std::uint64_t vocabulary = 100) {
    return {&variant(vocabulary, 9000), gguf::open({&path, 1}).parts};
  }

  DraftModel unrelated() {
    models::test::write_model(models::test::make_header({.layers = 1, .width = 32, .heads = 2}), other_path);
    gguf::ModelFile file = gguf::open({&other_path, 1});
    return {&graphs.emplace_back(models::build_graph(file.header)), std::move(file.parts)};
  }

  static Outcome run_all(Engine& engine, const std::vector<Request>& requests) {
    for (const Request& each : requests) engine.submit(each);
    Outcome outcome;
    for (; !engine.idle(); ++outcome.passes) {
      const std::span<const Event> events = engine.step();
      note(events, outcome.answers);
      outcome.most_kv = std::max(outcome.most_kv, engine.ledger().used(memory::Tag::kv));
      outcome.least_weights = std::min(outcome.least_weights, engine.ledger().used(memory::Tag::weights));
      for (const Event& event : events) {
        outcome.drafted += event.finish ? event.drafted : 0;
        outcome.accepted += event.finish ? event.accepted : 0;
      }
    }
    return outcome;
  }

  std::map<RequestId, Answer> plain(const std::vector<Request>& requests) {
    return answer_all(load(make_plan()), requests);
  }

  const std::filesystem::path other_path = path.string() + ".draft";
  std::deque<graph::Graph> graphs;
};

TEST_P(SpeculationTest, DraftsFromTheTextChangeNoTokenAndNoLogit) {
  model = variant(8, 10000);  // with so few tokens, even a random text repeats
  for (const Sampling& sampling : {greedy, penalised, Sampling{}}) {
    std::vector<Request> requests = {with(sampling, request(1, 50, 200))};
    for (Token& token : requests[0].prompt) token %= model.vocabulary;
    const auto expected = plain(requests);
    for (const std::optional<int> length : {std::optional(1), std::optional(7), std::optional<int>()}) {
      const Outcome outcome = run_all(load(drafting_plan(), {.length = length, .seconds = paged_seconds}), requests);
      EXPECT_TRUE(outcome.answers == expected);
      EXPECT_GT(outcome.accepted, 10);
      EXPECT_GT(outcome.drafted, outcome.accepted);
      EXPECT_EQ(outcome.passes, 200 - outcome.accepted);
    }
  }
}

TEST_P(SpeculationTest, TheModelItselfDraftsWithoutAMiss) {
  for (const Sampling& sampling : {greedy, penalised, Sampling{}}) {
    const std::vector<Request> requests = {with(sampling, request(1, 50, 161))};
    const Outcome outcome = run_all(load(drafting_plan(), {.model = itself(), .length = 7}), requests);
    EXPECT_TRUE(outcome.answers == plain(requests));
    EXPECT_EQ(outcome.accepted, outcome.drafted);
    EXPECT_EQ(outcome.passes, 1 + 160 / 8);
  }
}

TEST_P(SpeculationTest, ADraftModelThatCostsAsMuchAsTheModelIsHardlyRun) {
  const std::vector<Request> requests = {request(1, 10, 200)};
  int draft_passes = 0;
  const auto timer = [&](Pass pass, double /*measured*/) {
    draft_passes += pass == Pass::draft_model ? 1 : 0;
    return 1.0;
  };
  const Outcome outcome = run_all(load(drafting_plan(), {.model = unrelated(), .seconds = timer}), requests);
  EXPECT_TRUE(outcome.answers == plain(requests));
  EXPECT_GE(draft_passes, 1);
  EXPECT_LE(draft_passes, 4);
}

TEST_P(SpeculationTest, AGoodAndCheapDraftModelSavesMostPasses) {
  const std::vector<Request> requests = {request(1, 50, 200), request(2, 5, 200)};
  const Outcome outcome = run_all(load(drafting_plan(2), {.model = itself(), .seconds = paged_seconds}), requests);
  EXPECT_TRUE(outcome.answers == plain(requests));
  EXPECT_LT(outcome.passes, 80);
}

TEST_P(SpeculationTest, CopesWithAnUnrelatedDraftModelAndWithOtherVocabularies) {
  const auto expect_plain = [&](DraftModel draft, int least_accepted) {
    Request asked = request(1, 70, 120);
    for (Token& token : asked.prompt) token %= model.vocabulary;
    const Outcome outcome = run_all(load(drafting_plan(), {.model = std::move(draft), .length = 5}), {asked});
    EXPECT_TRUE(outcome.answers == plain({asked}));
    EXPECT_GE(outcome.accepted, least_accepted);
    EXPECT_GT(outcome.drafted, outcome.accepted);
  };
  expect_plain(unrelated(), 0);
  expect_plain(similar(90), 5);
  loaded.reset();
  model = variant(90, 10000);
  expect_plain(similar(100), 5);
}

TEST_P(SpeculationTest, SequencesShareAPassWhateverTheBatchThePoolAndThePaging) {
  const std::vector<Request> requests = {with(greedy, request(1, 60, 150)), with(penalised, request(2, 1, 140)),
                                         request(3, 128, 9), with(greedy, request(4, 63, 70))};
  const auto expected = plain(requests);
  for (const auto& [parallel, batch, kv_tokens, by_model] :
       {std::tuple(4, 256, 1024, false), {4, 6, 256, false}, {3, 17, 256, true}, {4, 2, 1024, true}}) {
    plan::Plan plan = drafting_plan(parallel);
    std::tie(plan.batch_tokens, plan.kv_tokens, plan.threads) = std::tuple(batch, kv_tokens, 2);
    plan.draft_batch_tokens = batch;
    Speculation speculation{.length = 3};
    if (by_model) speculation.model = similar();
    const Outcome outcome = run_all(load(plan, std::move(speculation)), requests);
    EXPECT_TRUE(outcome.answers == expected) << parallel << " sequences, batch " << batch;
    EXPECT_GT(outcome.accepted, 0);
    EXPECT_LE(outcome.most_kv, make_plan().devices[0].kv * kv_tokens / 256 * (by_model ? 2 : 1));
  }

  plan::Plan paged = drafting_plan(4);
  paged.kv_tokens = 256;
  paged.devices[0].peak = load(paged).ledger().used() + paged.devices[0].kv / 4 - paged.devices[0].weights / 2;
  Engine& engine = load(paged, {.seconds = paged_seconds});
  const Outcome outcome = run_all(engine, requests);
  EXPECT_LT(outcome.least_weights, paged.devices[0].weights);
  EXPECT_TRUE(outcome.answers == expected);
  EXPECT_GT(outcome.accepted, 0);
}

TEST_P(SpeculationTest, AnEndTokenTheLimitOrTheContextsEndCutsARunShort) {
  const std::vector<Token> whole = alone(request(1, 10, 30)).tokens;
  std::vector<Request> requests;
  for (int cut = 0; cut < 11; ++cut) {
    requests.push_back(request(1, 10, cut));
    requests.push_back(request(1, 256 - cut, 100));
    requests.push_back(request(1, 10, 30));
    requests.back().end_tokens = {whole[cut]};
  }
  for (std::size_t i = 0; i < requests.size(); ++i) requests[i].id = i;
  const Outcome outcome = run_all(load(drafting_plan(), {.model = itself(), .length = 7}), requests);
  EXPECT_GT(outcome.accepted, 60);
  EXPECT_TRUE(outcome.answers == plain(requests));
}

TEST_P(SpeculationTest, ACancelledAnswerIsReplayedOrGivesWayToAnother) {
  Request replayed = request(1, 50, 60);
  Request other = request(2, 50, 60);
  std::copy_n(replayed.prompt.begin(), 30, other.prompt.begin());
  const auto expected = plain({replayed, other});

  Engine& engine = load(drafting_plan(), {.model = itself(), .length = 7});
  engine.submit(replayed);
  std::map<RequestId, Answer> answers;
  for (int pass = 0; pass < 4; ++pass) note(engine.step(), answers);
  engine.cancel(1);
  EXPECT_TRUE(engine.idle());
  std::vector<Token>& tokens = answers[1].tokens;
  replayed.prompt.insert(replayed.prompt.end(), tokens.begin(), tokens.end());
  *replayed.max_tokens -= static_cast<int>(tokens.size());

  const Outcome outcome = run_all(engine, {replayed, other});
  tokens.insert(tokens.end(), outcome.answers.at(1).tokens.begin(), outcome.answers.at(1).tokens.end());
  EXPECT_EQ(tokens, expected.at(1).tokens);
  EXPECT_TRUE(outcome.answers.at(2) == expected.at(2));
  EXPECT_EQ(outcome.accepted, outcome.drafted) << "the draft model has kept tokens of the other answer";
}

TEST_P(SpeculationTest, ADraftTakesNoPageThatAnotherConversationHolds) {
  plan::Plan plan = drafting_plan(2);
  plan.kv_tokens = 256;
  Engine& engine = load(plan, {.model = unrelated(), .length = 7});
  const Request first = request(1, 190, 1);
  Request second = request(2, 50, 30);
  // Its cache ends with its page, which is the pool's last.
  const Answer whole = run_all(engine, {second}).answers[2];
  second.end_tokens = {whole.tokens[13]};
  run_all(engine, {first});
  ASSERT_GT(50 + run_all(engine, {second}).answers[2].tokens.size() + 7, 64);
  engine.submit(first);
  EXPECT_EQ(engine.step()[0].prompt_reused, 189);
}

TEST_P(SpeculationTest, WithNoMemoryForItsDraftsAnAnswerGoesOn) {
  Request asked = request(1, 40, 60);
  const std::vector<Token> whole = alone(asked).tokens;
  Engine& engine = load(drafting_plan(), {.model = itself(), .length = 7});
  engine.submit(asked);
  std::map<RequestId, Answer> answers;
  note(engine.step(), answers);
  note(engine.step(), answers);
  is_refused = [] { return true; };
  while (answers[1].tokens.size() < 64 - 40 + 1) note(engine.step(), answers);
  EXPECT_THROW(engine.step(), Error);
  is_refused = nullptr;
  while (!engine.idle()) note(engine.step(), answers);
  EXPECT_EQ(answers[1].tokens, whole);
}

TEST_P(SpeculationTest, TheDraftModelsCacheGivesWayToTheModels) {
  const Request asked = request(1, 40, 80);
  const Answer expected = alone(asked);
  const Bytes two_pages = make_plan().devices[0].kv / 2;
  Engine& engine = load(drafting_plan(), {.model = itself(), .length = 7});
  is_refused = [&] { return engine.ledger().used(memory::Tag::kv) > two_pages; };
  const Outcome outcome = run_all(engine, {asked});
  EXPECT_TRUE(outcome.answers.at(1) == expected);
  EXPECT_GT(outcome.accepted, 10);
}

TEST_P(SpeculationTest, ACardsFailureIsNoPassingLackOfMemory) {
  model = variant(8, 10000);
  // The page is for a younger sequence, which could wait, or for a draft, which could be cut.
  for (const int prompt_size : {64, 63}) {
    is_refused = nullptr;
    Engine& engine = load(drafting_plan(2), {.length = 3});
    engine.submit({.id = 1, .prompt = {0}});
    Request younger = request(2, prompt_size, 20);
    for (Token& token : younger.prompt) token %= model.vocabulary;
    engine.submit(younger);
    engine.step();
    is_refused = []() -> bool { throw backends::DeviceError("card", 0, "it was lost"); };
    EXPECT_THROW(engine.step(), backends::DeviceError) << prompt_size;
  }
}

TEST_P(SpeculationTest, RejectedTokensKeepNoPageAndAStepAllocatesNothing) {
  Engine& engine = load(drafting_plan(), {.length = 7});
  engine.submit(with(penalised, request(1, 120, 100)));
  for (int size = 120; !engine.idle();) {
    size += static_cast<int>(engine.step().size());
    ASSERT_EQ(engine.ledger().used(memory::Tag::kv), make_plan().devices[0].kv / 4 * divide_up(size - 1, 64));
  }

  for (const std::optional<int> length : {std::optional(3), std::optional<int>()}) {
    load(drafting_plan(), {.model = similar(), .length = length, .seconds = paged_seconds});
    loaded->submit(with(greedy, request(1, 2, 50)));
    for (int pass = 0; pass < 3; ++pass) loaded->step();
    const long before = allocations;
    while (!loaded->idle()) loaded->step();
    EXPECT_EQ(allocations, before);
  }
}

INSTANTIATE_TEST_SUITE_P(Experts, SpeculationTest, testing::Values(0, 4));

}  // namespace
}  // namespace snug::engine::test
