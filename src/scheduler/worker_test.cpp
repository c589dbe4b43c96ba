// The real Worker over a scripted process, which fails at an exact token. tests/test_worker.py runs the real one.
#include "scheduler/worker.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <deque>
#include <map>
#include <numeric>

#include "os/process.h"
#include "plan/spread.h"
#include "scheduler/messages.h"
#include "scheduler/test_probe.h"

namespace snug::scheduler {
namespace {

using engine::Request;
using testing::HasSubstr;
using Answers = std::map<engine::RequestId, std::vector<Token>>;

constexpr int never = 1'000'000;

Token next_token(const Request& request) {
  const auto mix = [](std::uint64_t hash, Token token) { return hash * 31 + token; };
  return static_cast<Token>(std::accumulate(request.prompt.begin(), request.prompt.end(), request.sampling.seed, mix) %
                            997);
}

// The model's path says how it fails, and the plan's `batch_tokens` after how many tokens: 0 is while loading.
int scripted_worker() {
  os::Channel parent = os::join_parent("scripted");
  std::string buffer;
  const auto tell = [&](const Report& report) {
    parent.send(encode(report, buffer));
    parent.flush();
  };
  const Load load = std::get<Load>(decode_command(parent.receive(os::Channel::forever).value()));
  tell(Loading{"loading", 1, 2});
  std::deque<Request> requests;
  std::map<engine::RequestId, int> given;
  for (int tokens = 0; tokens < load.plan.batch_tokens; ++tokens) {
    if (tokens == 0) tell(Loaded{});
    while (const auto message = parent.receive(requests.empty() ? os::Channel::forever : std::chrono::milliseconds())) {
      const Command command = decode_command(*message);
      const auto* request = std::get_if<Request>(&command);
      if (request == nullptr) continue;  // as if every Cancel came too late
      if (std::ssize(request->prompt) > load.plan.context) {
        tell(Failed{request->id, Failure::usage, "too long"});
      } else {
        requests.push_back(*request);
      }
    }
    if (parent.ended()) return 0;
    Request request = std::move(requests.front());
    requests.pop_front();
    Event event{.id = request.id, .prompt_done = static_cast<int>(request.prompt.size()), .token = next_token(request)};
    request.prompt.push_back(*event.token);
    event.drafted = 2 * ++given[request.id];
    event.accepted = given[request.id];
    if (--*request.max_tokens == 0) event.finish = engine::Finish::length;
    tell(event);
    if (!event.finish) requests.push_back(std::move(request));
  }
  const std::string& how = load.model.paths.front();
  const rlimit no_core_file{};
  ::setrlimit(RLIMIT_CORE, &no_core_file);
  if (how == "kill" || how == "crash") std::raise(how == "kill" ? SIGKILL : SIGABRT);
  if (how == "memory") tell(Loss{.cause = Cause::refused, .message = "scripted memory"});
  if (how == "card") tell(Loss{Cause::card, "Card0", 800, "scripted card"});
  tell(Failed{std::nullopt, Failure::usage, "scripted " + how});
  return 1;
}

Request make_request(engine::RequestId id, int prompt_tokens, int max_tokens) {
  return {.id = id, .prompt = std::vector<Token>(prompt_tokens, 5), .sampling = {.seed = id}, .max_tokens = max_tokens};
}

std::vector<Token> right_answer(Request request) {
  for (int i = 0; i < *request.max_tokens; ++i) request.prompt.push_back(next_token(request));
  return {request.prompt.end() - *request.max_tokens, request.prompt.end()};
}

plan::Plan failing_after(int tokens, int context = never) { return {.context = context, .batch_tokens = tokens}; }

class WorkerTest : public testing::Test {
 protected:
  // The last plan serves every later restart.
  void start(const std::string& how, std::vector<plan::Plan> plans) {
    notices.clear();
    const plan::Plan first = plans.front();
    worker.emplace(
        ModelFiles{{how}}, first,
        WorkerHooks{.notice = [this](std::string_view text) { notices.emplace_back(text); },
                    .replan = [this, plans = std::move(plans)](
                                  const Ceilings&) { return plans[std::min(notices.size(), plans.size() - 1)]; }});
  }

  Answers answer(const std::vector<Request>& requests) {
    std::map<engine::RequestId, int> unfinished;
    for (const Request& request : requests) {
      worker->submit(request);
      unfinished[request.id] = static_cast<int>(request.prompt.size());
    }
    Answers answers;
    while (!unfinished.empty()) {
      const Event event = worker->next(std::chrono::minutes(1)).value();
      EXPECT_EQ(event.prompt_done, unfinished.at(event.id));
      answers[event.id].push_back(event.token.value());
      EXPECT_EQ(event.accepted, std::ssize(answers[event.id]));
      EXPECT_EQ(event.drafted, 2 * event.accepted);
      if (event.finish) unfinished.erase(event.id);
    }
    return answers;
  }

  void expect_right_answers(const std::vector<Request>& requests) {
    Answers expected;
    for (const Request& request : requests) expected[request.id] = right_answer(request);
    EXPECT_EQ(answer(requests), expected);
  }

  template <typename Thrown = Error, typename Action>
  static void expect_error(Failure failure, const std::string& words, const Action& action) {
    try {
      action();
      ADD_FAILURE() << "no error, where one with \"" << words << "\" was due";
    } catch (const Thrown& error) {
      EXPECT_EQ(error.failure(), failure);
      EXPECT_THAT(error.what(), HasSubstr(words));
    }
  }

  std::optional<Worker> worker;
  std::vector<std::string> notices;
};

TEST_F(WorkerTest, NoTokenIsLostOrRepeatedWhereverTheProcessIsLost) {
  for (const char* how : {"kill", "memory", "card"}) {
    for (int tokens = 0; tokens < 9; ++tokens) {
      start(how, {failing_after(tokens), failing_after(never)});
      expect_right_answers({make_request(7, 3, 2), make_request(0, 100'000, 3), make_request(8, 1, 4)});
      EXPECT_EQ(notices.size(), 1U);
      EXPECT_EQ(worker->plan().batch_tokens, never);
    }
  }
}

TEST_F(WorkerTest, GivesUpWithTheCauseAndThenServesAgain) {
  for (const auto& [how, failure, words] :
       {std::tuple("kill", Failure::memory, "was killed"), std::tuple("crash", Failure::failed, "crashed (signal 6"),
        std::tuple("memory", Failure::memory, "scripted memory")}) {
    expect_error(failure, words, [&, how = how] { start(how, {failing_after(0)}); });
    start(how, {failing_after(2)});
    expect_error(failure, "giving up after 3 restarts", [&] { answer({make_request(1, 1, 100)}); });
    EXPECT_THAT(notices, testing::AllOf(testing::SizeIs(3), testing::Each(HasSubstr(words))));
    // Each of these outlives two processes, so the count of restarts must begin again each time.
    for (int id = 2; id < 5; ++id) expect_right_answers({make_request(id, 1, 4)});
  }
}

TEST_F(WorkerTest, AShortageThatPassesCostsNoAnswer) {
  int refusals = 2;
  const auto replan = [&](const Ceilings&) {
    if (refusals-- > 0) fail(Failure::memory, "no room");
    return failing_after(never);
  };
  worker.emplace(ModelFiles{{"kill"}}, failing_after(2), WorkerHooks{.replan = replan});
  expect_right_answers({make_request(1, 1, 5)});
  EXPECT_LT(refusals, 0);
}

TEST_F(WorkerTest, APlanThatAShortageSlowedIsReplacedOnceInMidAnswer) {
  const auto at_speed = [](plan::Plan plan, double speed) {
    plan.start_tokens_per_second = speed;
    plan.devices = {{.weights = 1000}};
    return plan;
  };
  std::chrono::steady_clock::time_point now;
  std::vector<bool> lowered;  // at each new plan
  const auto replan = [&](const Ceilings& ceilings) {
    lowered.push_back(ceilings.host.has_value());
    return lowered.size() == 1 ? at_speed(failing_after(2), 10)
                               : at_speed(failing_after(never), ceilings.host ? 1 : 10);
  };
  worker.emplace(ModelFiles{{"memory"}}, at_speed(failing_after(2), 10),
                 WorkerHooks{.replan = replan, .now = [&] { return now += std::chrono::seconds(10); }});
  expect_right_answers({make_request(1, 3, 20)});
  EXPECT_THAT(lowered, testing::ElementsAre(false, true));
  expect_right_answers({make_request(2, 3, 100)});
  EXPECT_THAT(lowered, testing::ElementsAre(false, true, false));
  EXPECT_EQ(worker->plan().start_tokens_per_second, 10);
}

TEST_F(WorkerTest, OtherErrorsCrossWithoutARestart) {
  expect_error(Failure::usage, "scripted mistake", [&] { start("mistake", {failing_after(0)}); });
  start("kill", {failing_after(never, 10)});
  expect_error<RequestError>(Failure::usage, "too long", [&] { answer({make_request(1, 11, 1)}); });
  expect_right_answers({make_request(1, 10, 1)});
  EXPECT_TRUE(notices.empty());
  EXPECT_FALSE(worker->next(std::chrono::milliseconds(1)));
}

TEST_F(WorkerTest, AnAnswerThatOutgrewTheNewPlanFailsForMemory) {
  start("kill", {failing_after(5), failing_after(never, 12)});
  expect_error<RequestError>(Failure::memory, "12 tokens, and 15 are needed",
                             [&] { answer({make_request(1, 10, 9)}); });
}

TEST_F(WorkerTest, ACancelledRequestStaysSilentEvenWhenItsIdIsUsedAgain) {
  start("kill", {failing_after(30), failing_after(never)});
  worker->submit(make_request(1, 2, 1000));
  ASSERT_TRUE(worker->next(std::chrono::minutes(1)));
  worker->cancel(1);
  worker->cancel(99);
  expect_right_answers({make_request(1, 3, 40)});
}

TEST_F(WorkerTest, ProgressCanStopTheLoad) {
  const auto stop = [](std::string_view /*step*/, std::uint64_t done, std::uint64_t total) {
    if (done > 0) fail("stopped at {} of {}", done, total);
  };
  expect_error(Failure::failed, "stopped at 1 of 2",
               [&] { Worker(ModelFiles{{"kill"}}, failing_after(never), {.progress = stop}); });
}

TEST(Messages, AnOptionalPartIsThereOrNot) {
  std::string buffer;
  Load load;
  const std::size_t mark = encode(load, buffer).size() - 1;
  load.plan.spread = std::make_shared<plan::Spread>();
  std::string message(encode(load, buffer));
  EXPECT_TRUE(std::get<Load>(decode_command(message)).plan.spread);
  message[mark] = 2;
  EXPECT_THROW(decode_command(message), Error);
}

TEST(Messages, EveryTruncationIsRefused) {
  std::string buffer;
  const std::string_view message =
      encode(Load{{{"a", "b"}, {{1, 2, 3}}}, {}, {.devices = {{.name = "cpu"}}, .warnings = {"w"}}}, buffer);
  EXPECT_EQ(std::get<Load>(decode_command(message)).plan.devices.at(0).name, "cpu");
  for (std::size_t size = 0; size < message.size(); ++size)
    EXPECT_THROW(decode_command(message.substr(0, size)), Error);
}

}  // namespace
}  // namespace snug::scheduler

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == snug::scheduler::worker_argument) return snug::scheduler::scripted_worker();
  if (argc == 2 && argv[1] == snug::scheduler::probe_argument) return snug::scheduler::scripted_probe();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
