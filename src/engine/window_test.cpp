// An engine whose first layer has a sliding window, against a cache that keeps every page.
#include <gmock/gmock.h>

#include "engine/devices.h"
#include "engine/test_engine.h"
#include "plan/needs.h"

namespace snug::engine::test {
namespace {

using backends::page_tokens;
using testing::Ge;

constexpr int window = 70;
constexpr int mark_pages = 4;
constexpr int context = 1024;
constexpr int batch = 48;

std::vector<Token> text(int seed, int size) { return request(seed, size, 0).prompt; }

std::vector<Token> operator+(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class WindowTest : public EngineTest {
 protected:
  WindowTest() { models::test::give_window(model, window, {0}); }

  // The windows' pool has no page more than one sequence may need, unless it is given some.
  plan::Plan windowed_plan(int parallel, int more_pages = 0) const {
    plan::Plan plan = plan_for({.context = context, .parallel = parallel});
    plan.batch_tokens = batch;
    plan.window_tokens = (3 * mark_pages + 1 + more_pages) * page_tokens;
    return plan;
  }

  // Devices that are never marked keep all pages.
  void expect_a_full_caches_logits(const std::vector<Token>& prompt, const Answer& answer) const {
    plan::Plan plan = windowed_plan(1);
    plan.window_tokens = plan.batch_tokens = context;
    plan.draft_tokens = context - 1;
    const std::vector<os::InputFile> files = gguf::open({&path, 1}).parts;
    cpu::ThreadPool pool(1);
    memory::Ledger ledger(GiB, [] { return memory::Room{GiB}; });
    Devices devices(model, files, plan, pool, ledger);
    devices.load(ignore_progress);

    const std::vector<Token> tokens = prompt + answer.tokens;
    const std::array runs = {graph::Run{.rows = static_cast<int>(tokens.size())}};
    std::vector<int> outputs(answer.tokens.size());
    std::iota(outputs.begin(), outputs.end(), static_cast<int>(prompt.size()) - 1);
    devices.resize_cache(0, runs[0].rows);
    devices.run({tokens, runs, outputs});
    std::vector<float> logits;
    for (int i = 0; i < std::ssize(outputs); ++i) std::ranges::copy(devices.logits(i), std::back_inserter(logits));
    EXPECT_TRUE(logits == answer.logits) << "after " << prompt.size() << " tokens";
  }

  struct Turn {
    std::vector<Token> answer;
    int reused = 0;
  };

  Turn ask(const std::vector<Token>& prompt, int tokens) {
    loaded->submit({.id = 1, .prompt = prompt, .sampling = {.seed = 1}, .max_tokens = tokens});
    std::map<RequestId, Answer> answers;
    int reused = 0;
    while (!loaded->idle()) {
      const std::span<const Event> events = loaded->step();
      note(events, answers);
      reused = events[0].prompt_reused;
    }
    expect_a_full_caches_logits(prompt, answers[1]);
    return {answers[1].tokens, reused};
  }

  // Both layers' pages are of one size.
  int pages_held() const {
    return static_cast<int>(loaded->ledger().used(memory::Tag::kv) / cpu::Footprint(model, {}).cache(2).page);
  }

  void expect_random_traffic_to_get_its_own_answers(Engine& engine, int seed);
};

TEST_P(WindowTest, ALongConversationHoldsTwoWindowsAndAShortOneItsTokens) {
  load(windowed_plan(1));
  ask(text(1, 20), 10);
  EXPECT_EQ(pages_held(), 1 + 1);
  ask(text(2, 500), 400);
  EXPECT_EQ(pages_held(), 15 + 2 * mark_pages);
}

TEST_P(WindowTest, TheNextTurnReusesNearlyEverythingThoughItDropsTheAnswerOrIsEdited) {
  for (const int parallel : {1, 3}) {
    load(windowed_plan(parallel, (parallel - 1) * 2 * mark_pages));
    const std::vector<Token> first = text(1, 300);
    const std::vector<Token> history = first + ask(first, 30).answer;
    const std::vector<Token> second = history + text(2, 300);
    EXPECT_EQ(ask(second, 300).reused, 329);
    const std::vector<Token> without_reasoning = std::vector(second.begin(), second.end() - 3) + text(3, 20);
    EXPECT_THAT(ask(without_reasoning, 5).reused, Ge(576));
    EXPECT_THAT(ask(without_reasoning, 5).reused, Ge(640));
    EXPECT_THAT(ask(history + text(4, 200), 5).reused, Ge(320));
  }
}

TEST_P(WindowTest, ASystemPromptIsComputedAgainOnlyUntilItsEndIsKnown) {
  load(windowed_plan(1));
  const std::vector<Token> system = text(1, 400);
  ask(system + text(2, 400), 2);
  EXPECT_EQ(ask(system + text(3, 400), 2).reused, 0);
  EXPECT_THAT(ask(system + text(4, 400), 2).reused, Ge(400));
}

TEST_P(WindowTest, AnIdleConversationGivesUpItsEarlierWindowsBeforeItsLast) {
  load(windowed_plan(2));
  const std::vector<Token> first = text(1, 400);
  const std::vector<Token> history = first + ask(first, 300).answer;
  ask(text(2, 400), 300);
  EXPECT_EQ(ask(history + text(3, 5), 1).reused, 699);
}

TEST_P(WindowTest, RequestsThatComeTogetherComputeTheirStartOnce) {
  Engine& engine = load(windowed_plan(3, 4 * mark_pages));
  for (const int id : {1, 2, 3}) {
    engine.submit({.id = static_cast<RequestId>(id), .prompt = text(9, 500) + text(id, 300), .max_tokens = 2});
  }
  std::map<RequestId, int> reused;
  while (!engine.idle()) {
    for (const Event& event : engine.step()) reused[event.id] = event.prompt_reused;
  }
  EXPECT_EQ(reused, (std::map<RequestId, int>{{1, 0}, {2, 448}, {3, 448}}));
}

TEST_P(WindowTest, ARequestDoesNotWaitForAStartThatAnotherHasLeftBehind) {
  Engine& engine = load(windowed_plan(2, 2 * mark_pages));
  engine.submit({.id = 1, .prompt = text(9, 300) + text(1, 400), .max_tokens = 300});
  for (int step = 0; step < 20; ++step) engine.step();
  engine.submit({.id = 2, .prompt = text(9, 300) + text(2, 5), .max_tokens = 1});
  std::map<RequestId, Answer> answers;
  while (!answers[2].finish) note(engine.step(), answers);
  EXPECT_FALSE(answers[1].finish);
}

// Each prompt is some start of an earlier request and its answer, and then new tokens.
void WindowTest::expect_random_traffic_to_get_its_own_answers(Engine& engine, int seed) {
  std::mt19937 random(seed);
  const auto below = [&](std::size_t end) { return static_cast<int>(random() % end); };
  std::vector<std::vector<Token>> prompts = {{}};
  std::map<RequestId, Answer> answers;
  for (RequestId id = 1; id <= 24; ++id) {
    const RequestId earlier = id - 1 - below(std::min<RequestId>(id, 4));
    std::vector<Token> prompt = prompts[earlier] + answers[earlier].tokens;
    prompt.resize(std::min<std::size_t>(below(2) == 0 ? prompt.size() : below(prompt.size() + 1), 600));
    prompts.push_back(prompt + text(static_cast<int>(id), 1 + below(300)));
    engine.submit({.id = id, .prompt = prompts[id], .sampling = {.seed = id}, .max_tokens = 1 + below(120)});
    for (int steps = below(40); steps > 0; --steps) note(engine.step(), answers);
    if (id % 7 == 0) engine.cancel(id - 1);
  }
  while (!engine.idle()) note(engine.step(), answers);
  for (RequestId id = 1; id < prompts.size(); ++id) {
    EXPECT_TRUE(answers[id].finish || id % 7 == 6) << id;
    expect_a_full_caches_logits(prompts[id], answers[id]);
  }
}

TEST_P(WindowTest, RandomTrafficGetsItsOwnAnswersWhicheverPoolIsShort) {
  for (const auto& [more_pages, kv_tokens] : {std::pair(0, 4 * context), {30, 4 * context}, {3, context}}) {
    plan::Plan plan = windowed_plan(4, more_pages);
    plan.kv_tokens = kv_tokens;
    expect_random_traffic_to_get_its_own_answers(load(plan), more_pages);
  }
}

TEST_P(WindowTest, DraftsOfAModelWithAWindowChangeNoAnswer) {
  graph::Graph draft = model;
  models::test::give_window(draft, window / 2, {0, 1});
  plan::Plan plan = windowed_plan(3, 4);
  plan.draft_tokens = 7;
  plan.draft_batch_tokens = 32;
  plan.devices[0].peak *= 3;
  Engine& engine = load(plan, {.model = DraftModel{&draft, gguf::open({&path, 1}).parts}, .length = 5});
  expect_random_traffic_to_get_its_own_answers(engine, 1);
  loaded.reset();
}

TEST_P(WindowTest, AnyOneRefusedAllocationLosesNothing) {
  const std::vector<Request> requests = {request(1, 330, 3), request(2, 60, 10)};
  const auto expected = answer_all(load(windowed_plan(2)), requests);
  const int all_readings = readings;
  for (int refused = 0; refused < all_readings; ++refused) {
    refused_reading = -1;
    Engine& engine = load(windowed_plan(2));
    for (const Request& each : requests) engine.submit(each);
    refused_reading = readings + refused;
    std::map<RequestId, Answer> answers;
    while (!engine.idle()) {
      try {
        note(engine.step(), answers);
      } catch (const Error& error) {
        ASSERT_EQ(error.failure(), Failure::memory);
      }
    }
    EXPECT_TRUE(answers == expected) << refused;
  }
}

INSTANTIATE_TEST_SUITE_P(Dense, WindowTest, testing::Values(0));

}  // namespace
}  // namespace snug::engine::test
