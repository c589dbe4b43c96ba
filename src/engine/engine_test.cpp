#include "engine/engine.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <map>
#include <set>

#include "base/error.h"
#include "engine/pieces.h"
#include "engine/test_engine.h"
#include "plan/needs.h"

// Counted, to show that a decoding step makes none.
[[gnu::noinline]] void* operator new(std::size_t size) {
  ++snug::engine::test::allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace snug::engine::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST_P(EngineTest, LogitsAreIdenticalWhateverTheThreadsBatchPagingAndNeighbours) {
  const std::vector<Request> requests = {request(1, 150, 20), request(2, 1, 70), request(3, 64, 5), request(4, 30, 9)};
  std::map<RequestId, Answer> expected;
  for (const Request& each : requests) expected[each.id] = alone(each);
  ASSERT_GT(std::set(expected[2].tokens.begin(), expected[2].tokens.end()).size(), 10);

  for (const auto& [parallel, threads, batch, paged] :
       {std::tuple(1, 3, 1, true), {3, 2, 17, false}, {4, 5, 256, true}, {4, 1, 2, true}}) {
    plan::Plan plan = make_plan(parallel);
    std::tie(plan.threads, plan.batch_tokens) = std::tuple(threads, batch);
    if (paged) plan.devices[0].peak -= MiB + plan::constraint_bytes(model, parallel) + plan.devices[0].weights / 2;
    EXPECT_TRUE(answer_all(load(plan), requests) == expected) << parallel << " sequences, batch " << batch;
  }
}

TEST_P(EngineTest, SequencesThatOutgrowThePoolWaitOrAreComputedAgain) {
  const std::vector<Request> requests = {request(1, 60, 150), request(2, 60, 150), request(3, 200, 3),
                                         request(4, 5, 5)};
  plan::Plan plan = make_plan(4);
  plan.kv_tokens = plan.context;
  Engine& engine = load(plan);
  for (const Request& each : requests) engine.submit(each);
  std::map<RequestId, Answer> answers;
  while (!engine.idle()) {
    note(engine.step(), answers);
    ASSERT_LE(engine.ledger().used(memory::Tag::kv), plan.devices[0].kv / 4);
  }
  for (const Request& each : requests) EXPECT_TRUE(answers[each.id] == alone(each)) << each.id;
}

TEST_P(EngineTest, ReplaysAnAnswerFromItsTokensAndSeed) {
  Request replayed = request(9, 20, 40);
  const std::vector<Token> whole = alone(replayed).tokens;
  replayed.prompt.insert(replayed.prompt.end(), whole.begin(), whole.begin() + 15);
  replayed.max_tokens = 25;
  EXPECT_EQ(alone(replayed).tokens, std::vector(whole.begin() + 15, whole.end()));
  ++replayed.sampling.seed;
  EXPECT_NE(alone(replayed).tokens, std::vector(whole.begin() + 15, whole.end()));
}

Request constrained(RequestId id, std::string grammar) {
  Request made = request(id, 20, 200);
  made.grammar = std::move(grammar);
  made.end_tokens = {end_token};
  return made;
}

TEST_P(EngineTest, AGrammarsAnswerIsTheSameInAReplayWithDraftsAndBesideOthers) {
  const Request whole = constrained(1, R"(root ::= ([a-c]{3} ":" [0-1]){20})");
  const Answer expected = alone(whole);
  EXPECT_THAT(text_of(expected), testing::MatchesRegex("([a-c]{3}:[0-1]){20}"));
  EXPECT_EQ(expected.finish, Finish::stop);

  Request rest = whole;
  rest.answered = 42;
  rest.prompt.insert(rest.prompt.end(), expected.tokens.begin(), expected.tokens.begin() + rest.answered);
  EXPECT_EQ(text_of(alone(rest)), text_of(expected).substr(rest.answered));

  plan::Plan drafting = make_plan();
  drafting.draft_tokens = 3;
  drafting.devices[0].peak *= 2;
  EXPECT_TRUE(answer_all(load(drafting, {.length = 3}), {whole})[1] == expected);

  plan::Plan crowded = make_plan(3);
  crowded.kv_tokens = crowded.context;
  const std::vector<Request> all = {constrained(2, "root ::= [x-z]{150}"), constrained(3, "root ::= [A-Z]{150}"),
                                    whole};
  EXPECT_TRUE(answer_all(load(crowded), all)[1] == expected);
}

TEST_P(EngineTest, ADeadEndOrABadBiasCostsOnlyItsOwnRequest) {
  Request banned = constrained(3, "");
  for (Token token = 0; token < 100; ++token) banned.logit_bias.push_back({token, -INFINITY});
  Request endless = constrained(4, R"(root ::= "ab")");
  endless.end_tokens.clear();
  const Request plain = request(2, 20, 30);
  const Answer expected = alone(plain);

  Engine& engine = load(make_plan(4));
  EXPECT_THAT([&] { engine.submit(constrained(1, "root ::= a")); }, ThrowsMessage<Error>(HasSubstr("not defined")));
  Request faulty = plain;
  for (const TokenValue bias : {TokenValue{100, 1}, {-1, 1}, {5, NAN}, {5, INFINITY}}) {
    faulty.logit_bias = {bias};
    EXPECT_THAT([&] { engine.submit(faulty); }, ThrowsMessage<Error>(HasSubstr("logit bias")));
  }
  auto answers = answer_all(engine, {constrained(1, R"(root ::= "ab" "é")"), plain, banned, endless});
  EXPECT_EQ(text_of(answers[1]), "ab");
  EXPECT_THAT(answers[1].error, HasSubstr("dead end"));
  EXPECT_TRUE(answers[2] == expected);
  EXPECT_THAT(answers[3].error, HasSubstr("bans every token"));
  EXPECT_EQ(std::tuple(text_of(answers[4]), answers[4].finish, answers[4].error), std::tuple("ab", Finish::stop, ""));
}

TEST_P(EngineTest, AGrammarTakesItsPlannedMemoryWhenItComesAndNoneAtEachToken) {
  Engine& engine = load(make_plan());
  const Bytes scratch = engine.ledger().used(memory::Tag::scratch);
  Request asked = constrained(1, "root ::= [a-z]{100}");
  asked.top_logprobs = 5;
  asked.logit_bias = {{70, 1}};
  engine.submit(asked);
  EXPECT_GT(engine.ledger().used(memory::Tag::scratch), scratch + plan::matching_bytes(1));
  EXPECT_LE(engine.ledger().used(memory::Tag::scratch), scratch + plan::constraint_bytes(model, 1));
  engine.step();
  const long before = allocations;
  for (int step = 0; step < 30; ++step) engine.step();
  EXPECT_EQ(allocations, before);
}

TEST_P(EngineTest, KeepsEachConversationsCacheAndRollsItBack) {
  Request turn = request(1, 140, 4);
  plan::Plan plan = make_plan(2);
  plan.batch_tokens = 8;
  Engine& engine = load(plan);
  answer_all(engine, {turn});
  answer_all(engine, {request(2, 50, 4)});
  turn.prompt[100] = (turn.prompt[100] + 1) % 100;
  engine.submit(turn);
  EXPECT_EQ(engine.step()[0].prompt_done, 100 + 8);
  const Answer reused = answer_all(engine, {})[1];
  EXPECT_TRUE(reused == alone(turn));
}

Request after_start(RequestId id, int start_size, int own_size, int max_tokens) {
  Request made = request(id, own_size, max_tokens);
  const std::vector<Token> start = request(1000, start_size, 0).prompt;
  made.prompt.insert(made.prompt.begin(), start.begin(), start.end());
  return made;
}

TEST_P(EngineTest, AStartThatManyHaveIsComputedAndStoredOnce) {
  const std::vector<Request> requests = {after_start(1, 140, 9, 8), after_start(2, 140, 1, 8),
                                         after_start(3, 140, 30, 8)};
  plan::Plan plan = make_plan(3);
  plan.batch_tokens = 24;
  plan.kv_tokens = 5 * 64;
  Engine& engine = load(plan);
  for (const Request& each : requests) engine.submit(each);
  std::map<RequestId, Answer> answers;
  std::map<RequestId, int> reused;
  std::size_t most_at_once = 0;
  while (!engine.idle()) {
    const std::span<const Event> events = engine.step();
    note(events, answers);
    for (const Event& event : events) reused[event.id] = event.prompt_reused;
    most_at_once = std::max(most_at_once, events.size());
  }
  EXPECT_EQ(reused, (std::map<RequestId, int>{{1, 0}, {2, 128}, {3, 128}}));
  EXPECT_EQ(most_at_once, 3);
  for (const Request& each : requests) EXPECT_TRUE(answers[each.id] == alone(each)) << each.id;
}

TEST_P(EngineTest, RequestsThatComeGoAndShareStartsAtRandomGetTheirOwnAnswers) {
  std::mt19937 random(5);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  std::vector<Request> requests;
  for (RequestId id = 1; id <= 40; ++id) requests.push_back(after_start(id, below(200), 1 + below(30), below(25)));
  plan::Plan plan = make_plan(4);
  plan.batch_tokens = 40;
  plan.kv_tokens = 6 * 64;
  Engine& engine = load(plan);
  std::map<RequestId, Answer> answers;
  for (const Request& each : requests) {
    engine.submit(each);
    for (int steps = below(12); steps > 0; --steps) note(engine.step(), answers);
    if (each.id % 5 == 0) engine.cancel(each.id - 1);
  }
  while (!engine.idle()) note(engine.step(), answers);
  for (const Request& each : requests) {
    EXPECT_TRUE(each.id % 5 == 4 || answers[each.id] == alone(each)) << each.id;
  }
}

TEST_P(EngineTest, OldCachesGoBeforeWeightsDo) {
  plan::Plan plan = make_plan(4);
  Engine& roomy = load(plan);
  const auto ask_in_turn = [](Engine& engine) {
    for (RequestId id = 1; id <= 4; ++id) answer_all(engine, {request(id, 250, 1)});
    return engine.ledger().used(memory::Tag::kv);
  };
  EXPECT_EQ(ask_in_turn(roomy), plan.devices[0].kv);
  plan.devices[0].peak = roomy.ledger().used() - plan.devices[0].kv / 3;
  Engine& tight = load(plan);
  EXPECT_LT(ask_in_turn(tight), plan.devices[0].kv * 2 / 3);
  EXPECT_EQ(tight.ledger().used(memory::Tag::weights), plan.devices[0].weights);
}

TEST(Pieces, ALongPromptStallsNeitherAnAnswerNorAShortPrompt) {
  const auto granted = [](std::vector<int> tokens, int batch, int piece) {
    grant_tokens(tokens, batch, piece);
    return tokens;
  };
  EXPECT_EQ(granted({9000}, 512, 64), std::vector({512}));
  EXPECT_EQ(granted({9000, 1, 0, 1}, 512, 64), std::vector({65, 1, 0, 1}));
  EXPECT_EQ(granted({9000, 8000, 20}, 512, 64), std::vector({255, 237, 20}));
  EXPECT_EQ(granted({900, 900, 900}, 512, 64), std::vector({510, 1, 1}));
  EXPECT_EQ(granted({5, 1, 1}, 2, 64), std::vector({1, 1, 0}));
  EXPECT_EQ(next_piece_tokens(64, 200, 2), 100);
  EXPECT_EQ(next_piece_tokens(64, 8, 0.1), 64);
  EXPECT_EQ(next_piece_tokens(64, 64, 50), least_piece_tokens);
}

TEST_P(EngineTest, TheCacheGrowsWithUseAndADecodingStepAllocatesNothingElse) {
  plan::Plan plan = make_plan();
  plan.threads = 2;
  Engine& engine = load(plan);
  EXPECT_EQ(engine.ledger().used(memory::Tag::kv), 0);
  EXPECT_EQ(engine.ledger().used(memory::Tag::weights), plan.devices[0].weights);
  engine.submit(request(1, 10, 1000));
  engine.step();
  EXPECT_EQ(engine.ledger().used(memory::Tag::kv), plan.devices[0].kv / 4);
  const long before = allocations;
  for (int step = 0; step < 54; ++step) engine.step();
  EXPECT_EQ(allocations, before);
  answer_all(engine, {});
  EXPECT_EQ(engine.ledger().used(memory::Tag::kv), plan.devices[0].kv);
}

TEST_P(EngineTest, EndsAtAnEndTokenTheLimitOrTheContextsEnd) {
  Request stopping = request(1, 10, 30);
  const Answer whole = alone(stopping);
  EXPECT_EQ(whole.tokens.size(), 30);
  EXPECT_EQ(whole.finish, Finish::length);
  stopping.end_tokens = {whole.tokens[7]};
  EXPECT_EQ(alone(stopping).tokens,
            std::vector(whole.tokens.begin(), std::ranges::find(whole.tokens, whole.tokens[7])));
  EXPECT_EQ(alone(stopping).finish, Finish::stop);
  EXPECT_EQ(alone(request(1, 10, 0)).tokens.size(), 0);
  EXPECT_EQ(alone(request(1, 250, 100)).tokens.size(), 6);
  EXPECT_EQ(alone(request(1, 256, 100)).finish, Finish::length);
}

TEST_P(EngineTest, RefusesBadRequestsAndForgetsCancelledOnes) {
  Engine& engine = load(make_plan());
  const auto expect_refusal = [&](const Request& bad, const char* message) {
    EXPECT_THAT([&] { engine.submit(bad); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_refusal(request(1, 257, 1), "257 tokens, and the context holds 256");
  expect_refusal(request(1, 0, 1), "empty");
  expect_refusal({.prompt = {100}}, "the token 100");
  for (const RequestId id : {1, 2, 3}) engine.submit(request(id, 5, 5));
  expect_refusal(request(1, 5, 5), "already running");
  engine.step();
  engine.cancel(1);
  engine.cancel(3);
  EXPECT_THAT(answer_all(engine, {}), testing::ElementsAre(testing::Key(2)));
}

TEST_P(EngineTest, AnyOneRefusedAllocationLosesNothing) {
  const std::vector<Request> requests = {request(1, 70, 70), request(2, 60, 10)};
  const auto expected = answer_all(load(make_plan(2)), requests);
  const int all_readings = readings;
  ASSERT_GE(all_readings, 2 + 3 + 2);
  for (refused_reading = 0; refused_reading < all_readings; ++refused_reading) {
    readings = 0;
    std::map<RequestId, Answer> answers;
    loaded.reset();
    while (!loaded || !loaded->idle()) {
      try {
        if (!loaded) {
          load(make_plan(2));
          for (const Request& each : requests) loaded->submit(each);
        }
        note(loaded->step(), answers);
      } catch (const Error& error) {
        ASSERT_EQ(error.failure(), Failure::memory);
        ASSERT_THAT(error.what(), HasSubstr("only 0 B is free now, limited by a neighbour"));
      }
    }
    EXPECT_TRUE(answers == expected) << refused_reading;
  }
}

INSTANTIATE_TEST_SUITE_P(Experts, EngineTest, testing::Values(0, 4));

}  // namespace
}  // namespace snug::engine::test
