// A model in three shares, whose hosts are in this process, against the same model whole.
#include <deque>

#include "engine/follower.h"
#include "engine/test_engine.h"
#include "plan/spread.h"

namespace snug::engine::test {
namespace {

class LocalCircuit final : public Circuit {
 public:
  LocalCircuit(const graph::Graph& model, const std::filesystem::path& path, const plan::Spread& spread) {
    for (const plan::Share& share : spread.shares) {
      graphs_.push_back(graph::share_of(model, share.layers));
      followers_.emplace_back(graphs_.back(), gguf::open({&path, 1}).parts, share.plan, ignore_progress);
    }
  }

  void send(std::string_view parcel) override {
    for (Follower& follower : followers_) parcel = follower.pass(parcel);
    if (followers_.back().had_tokens()) returning_.emplace_back(parcel);
    most_under_way = std::max(most_under_way, returning_.size());
  }

  std::string_view receive() override {
    latest_ = returning_.at(0);
    returning_.pop_front();
    return latest_;
  }

  void check() override { EXPECT_TRUE(returning_.empty()); }

  std::size_t under_way() const { return returning_.size(); }

  std::size_t most_under_way = 0;

 private:
  std::deque<graph::Graph> graphs_;
  std::deque<Follower> followers_;
  std::deque<std::string> returning_;
  std::string latest_;
};

class PipelineTest : public EngineTest {
 protected:
  void spread(const plan::Wishes& wishes, int most_kv_tokens = plan::max_kv_tokens) {
    plan::Machine machine{.host = {GiB, GiB, 0, "", 1e9, 1}};
    machine.peers =
        std::make_shared<plan::Peers>(plan::Peers{.others = {{{"b"}, machine}, {{"c"}, machine}}, .even_shares = true});
    auto plan = std::get<plan::Plan>(plan::make_plan(model, machine, wishes));
    ASSERT_EQ(plan.spread->shares.size(), 2U);
    plan.kv_tokens = std::min(plan.kv_tokens, most_kv_tokens);
    auto in_short_passes = std::make_shared<plan::Spread>(*plan.spread);
    in_short_passes->pass_tokens = 96;
    plan.spread = in_short_passes;
    own_share = graph::share_of(model, plan.spread->own);
    leader.emplace(own_share, gguf::open({&path, 1}).parts, plan, ignore_progress, memory::read_host_room,
                   Speculation{.length = wishes.draft_tokens}, &circuit.emplace(model, path, *plan.spread));
  }

  // Requests come and go at random. They begin alike, go on from earlier ones, and outgrow the pool.
  void expect_the_wholes_logits_in_a_crowd() {
    spread({.context = 256, .parallel = 4, .draft_tokens = 3}, 384);
    std::mt19937 random(1);
    std::map<RequestId, Request> asked;
    std::map<RequestId, Answer> answers;
    std::vector<Token> earlier;
    for (RequestId id = 1; id <= 16; ++id) {
      Request next = request(id, 1 + static_cast<int>(random() % 70), 1 + static_cast<int>(random() % 50));
      for (Token& token : next.prompt) token %= 4;
      earlier.resize(std::min<std::size_t>(earlier.size(), random() % 140));
      next.prompt.insert(next.prompt.begin(), earlier.begin(), earlier.end());
      earlier = next.prompt;
      leader->submit(asked[id] = next);
      for (unsigned steps = random() % 30; steps > 0; --steps) note(leader->step(), answers);
      if (id % 5 != 0) continue;
      leader->cancel(id - 1);
      asked.erase(id - 1);
    }
    while (!leader->idle()) note(leader->step(), answers);
    leader->tend();
    for (const auto& [id, each] : asked) EXPECT_TRUE(answers[id] == alone(each)) << "request " << id;
  }

  graph::Graph own_share;
  std::optional<LocalCircuit> circuit;
  std::optional<Engine> leader;
};

TEST_P(PipelineTest, AllHostsHaveAPieceOfAPromptAtOnce) {
  use(models::test::make_header({.layers = 3, .experts = GetParam()}));
  spread({.context = 256});
  const Request one = request(1, 200, 3);
  EXPECT_TRUE(answer_all(*leader, {one})[1] == alone(one));
  EXPECT_GE(circuit->most_under_way, 3U);
}

TEST_P(PipelineTest, APromptsNextPassFollowsWithoutAGapAndACancelLeavesSoundPages) {
  use(models::test::make_header({.layers = 3, .experts = GetParam()}));
  spread({.context = 256});
  Request one = request(1, 200, 3);
  leader->submit(one);
  leader->step();
  EXPECT_GT(circuit->under_way(), 0U);
  leader->cancel(1);
  one.id = 2;
  one.prompt.resize(80);
  EXPECT_TRUE(answer_all(*leader, {one})[2] == alone(one));
}

TEST_P(PipelineTest, TheHostsCachesFollowTheLeaders) {
  use(models::test::make_header({.layers = 3, .experts = GetParam()}));
  expect_the_wholes_logits_in_a_crowd();
}

TEST_P(PipelineTest, AnswersGoRoundInTurn) {
  use(models::test::make_header({.layers = 3, .experts = GetParam()}));
  spread({.context = 256, .parallel = 3});
  const std::vector requests = {request(1, 1, 70), request(2, 1, 30), request(3, 1, 50)};
  std::map<RequestId, Answer> answers = answer_all(*leader, requests);
  for (const Request& each : requests) EXPECT_TRUE(answers[each.id] == alone(each));
  EXPECT_GE(circuit->most_under_way, 2U);
}

TEST_P(PipelineTest, TheHostsCachesFollowTheLeadersWithWindows) {
  use(models::test::make_header({.layers = 4, .experts = GetParam()}));
  models::test::give_window(model, 70, {0, 2});
  expect_the_wholes_logits_in_a_crowd();
}

TEST_P(PipelineTest, TheHostsRecurrentStatesFollowTheLeaders) {
  model = write_hybrid(8, path);
  expect_the_wholes_logits_in_a_crowd();
}

INSTANTIATE_TEST_SUITE_P(Dense, PipelineTest, testing::Values(0));

}  // namespace
}  // namespace snug::engine::test
