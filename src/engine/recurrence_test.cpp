// A recurrent state cannot be rolled back, and yet no reuse, draft or move may change a logit.
#include "base/error.h"
#include "engine/devices.h"
#include "engine/devices_test_card.h"
#include "engine/test_engine.h"

namespace snug::engine::test {
namespace {

class RecurrenceTest : public EngineTest {
 protected:
  static constexpr int vocabulary = 8;  // so few that even a random text repeats, and so gives drafts

  RecurrenceTest() { model = write_hybrid(vocabulary, path); }

  plan::Plan roomy_plan(int parallel, int draft_tokens = 0) const {
    return plan_for({.context = 512, .parallel = parallel, .draft_tokens = draft_tokens});
  }

  // Some of `start`, and then tokens of its own.
  static Request after(const std::vector<Token>& start, int kept, RequestId id, int more, int max_tokens = 4) {
    Request made = request(id, more, max_tokens);
    for (Token& token : made.prompt) token %= vocabulary;
    if (more > 0 && kept < std::ssize(start)) made.prompt[0] = (start[kept] + 1) % vocabulary;
    made.prompt.insert(made.prompt.begin(), start.begin(), start.begin() + kept);
    return made;
  }

  Answer fresh(const Request& one) const {
    Engine engine(model, gguf::open({&path, 1}).parts, roomy_plan(1));
    return answer_all(engine, {one})[one.id];
  }

  // Checks the answers, and returns how many tokens each request reused.
  std::vector<int> ask(const std::vector<Request>& requests) {
    for (const Request& each : requests) loaded->submit(each);
    std::map<RequestId, Event> last;
    answers.clear();
    while (!loaded->idle()) {
      const std::span<const Event> events = loaded->step();
      note(events, answers);
      for (const Event& event : events) last[event.id] = event;
      most_kv = std::max(most_kv, loaded->ledger().used(memory::Tag::kv));
    }
    std::vector<int> reused;
    for (const Request& each : requests) {
      EXPECT_TRUE(answers[each.id] == fresh(each)) << "request " << each.id;
      reused.push_back(last[each.id].prompt_reused);
      drafted += last[each.id].drafted;
      accepted += last[each.id].accepted;
    }
    return reused;
  }

  int ask(const Request& one) { return ask(std::vector{one})[0]; }

  const std::vector<Token> text = after({}, 0, 99, 400).prompt;
  std::map<RequestId, Answer> answers;
  Bytes most_kv = 0;
  int drafted = 0;
  int accepted = 0;
};

TEST_P(RecurrenceTest, AChatGoesOnFromItsStateOrFromBeforeItsLastPromptsEnd) {
  load(roomy_plan(1));
  EXPECT_EQ(ask(after(text, 230, 1, 0)), 0);
  EXPECT_EQ(ask(after(text, 230, 2, 0)), 192) << "the same again";
  const Request third = after(text, 226, 3, 70);
  EXPECT_EQ(ask(third), 192) << "the template has dropped the reasoning";
  std::vector<Token> all = third.prompt;
  all.insert(all.end(), answers[3].tokens.begin(), answers[3].tokens.end());
  EXPECT_EQ(ask(after(all, 300, 4, 10)), 299);
  EXPECT_EQ(ask(after(text, 50, 5, 10)), 0) << "before any checkpoint";
}

TEST_P(RecurrenceTest, ASystemPromptIsKeptOnceTwoChatsHavePartedAfterIt) {
  for (const int parallel : {1, 3}) {
    load(roomy_plan(parallel));
    EXPECT_EQ(ask(after(text, 200, 1, 150)), 0);
    EXPECT_EQ(ask(after(text, 200, 2, 150)), 0);
    for (RequestId id = 3; id < 8; ++id) EXPECT_EQ(ask(after(text, 200, id, 150)), 192);
  }
}

TEST_P(RecurrenceTest, ChoicesOfOnePromptComputeMostOfItOnce) {
  load(roomy_plan(3));
  EXPECT_EQ(ask({after(text, 300, 1, 0), after(text, 300, 2, 0), after(text, 300, 3, 0)}), (std::vector{0, 256, 256}));
}

TEST_P(RecurrenceTest, NoMixOfRequestsDraftsAndRefusalsChangesALogit) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (const int parallel : {1, 2, 3}) {
    plan::Plan plan = roomy_plan(parallel, 7);
    plan.batch_tokens = 100;
    plan.kv_tokens = std::min(plan.kv_tokens, 640);
    load(plan, {.length = 3});
    most_kv = 0;
    std::vector<Token> last = text;
    for (RequestId id = 1; id < 30;) {
      std::vector<Request> requests;
      for (int count = 1 + below(4); count > 0; --count) {
        const std::vector<Token>& start = below(2) == 0 ? text : last;
        const int kept = std::clamp(static_cast<int>(start.size()) - below(2) * below(300), 0, 330);
        requests.push_back(after(start, kept, id++, 1 + below(80), 1 + below(70)));
      }
      // With other caches to give up, a single refusal ends no request.
      if (parallel > 1 && id > 10) refused_reading = readings + below(6);
      ask(requests);
      last = requests[0].prompt;
      last.insert(last.end(), answers[requests[0].id].tokens.begin(), answers[requests[0].id].tokens.end());
    }
    EXPECT_LE(most_kv, plan.devices[0].kv);
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(drafted, accepted + 100);
}

TEST_P(RecurrenceTest, StatesTakeMemoryOnlyWhileASequenceHasThem) {
  Engine& engine = load(roomy_plan(2, 7), {.length = 3});
  EXPECT_EQ(engine.ledger().used(memory::Tag::kv), 0);
  ask(after(text, 200, 1, 0, 40));
  EXPECT_GT(engine.ledger().used(memory::Tag::kv), 0);
  engine.grant({.host = 0});
  EXPECT_EQ(engine.ledger().used(memory::Tag::kv), 0);
}

TEST_P(RecurrenceTest, AStateFollowsItsStageToTheHostAndBack) {
  const std::vector<os::InputFile> files = gguf::open({&path, 1}).parts;
  cpu::ThreadPool pool(1);
  CardLog log;
  const auto converse = [&](std::vector<plan::StagePlace> places) {
    plan::Plan plan{.context = 1000, .parallel = 1, .kv_tokens = 1000, .batch_tokens = 100, .ring_slots = 2};
    plan.devices = {{.peak = GiB}, {.id = "A", .peak = GiB}};
    plan.stages = std::move(places);
    memory::Ledger ledger(GiB, [] { return memory::Room{GiB}; });
    Devices devices(model, files, plan, pool, ledger, [&](auto& graph, auto parts, auto& options, auto& account) {
      return std::make_unique<FakeCard>(graph, parts, options, account, log);
    });
    devices.load(ignore_progress);
    std::vector<float> logits;
    for (const int first : {0, 100, 200, 64, 164}) {
      EXPECT_EQ(devices.resumable(0, first), first);
      devices.resize_cache(0, first);
      devices.tend();
      devices.resize_cache(0, first + 100);
      devices.mark(0, {.settled = first, .prompt_end = 100});
      devices.want_checkpoints(0, first + 100);
      devices.run({std::span(text).subspan(first, 100), std::array{graph::Run{0, first, 0, 100}}, std::array{99}});
      std::ranges::copy(devices.logits(0), std::back_inserter(logits));
    }
    return logits;
  };
  EXPECT_EQ(converse({{}, {1, 256}, {1, 256}, {1, 256}, {1}}), converse({}));
  EXPECT_EQ(log.takes, 4 + 3);
  EXPECT_EQ(log.drops, 3 + 3);
}

INSTANTIATE_TEST_SUITE_P(Dense, RecurrenceTest, testing::Values(0));

}  // namespace
}  // namespace snug::engine::test
