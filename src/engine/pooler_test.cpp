// Agreement with other programs is the job of tests/test_embeddings.py.
#include <gmock/gmock.h>

#include "base/error.h"
#include "engine/test_engine.h"

namespace snug::engine::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Embeddings = std::map<RequestId, std::vector<float>>;

Request input(RequestId id, int size) {
  Request made = request(id, size, 0);
  made.output = Output::embedding;
  return made;
}

// The parameter is GGUF's number for the pooling, and 10 more where attention is not causal.
class PoolerTest : public EngineTest {
 protected:
  PoolerTest() {
    gguf::Header header = models::test::make_header({});
    header.metadata.set("llama.pooling_type", GetParam() % 10);
    header.metadata.set("llama.attention.causal", GetParam() < 10);
    use(header);
  }

  static Embeddings embed_all(Engine& engine, const std::vector<Request>& requests) {
    for (const Request& each : requests) engine.submit(each);
    Embeddings embeddings;
    while (!engine.idle()) {
      for (const Event& event : engine.step()) {
        if (!event.pooled.empty()) embeddings[event.id].assign(event.pooled.begin(), event.pooled.end());
      }
    }
    return embeddings;
  }
};

TEST_P(PoolerTest, EmbeddingsAreIdenticalWhateverTheThreadsBatchPagingAndNeighbours) {
  std::vector<Request> inputs = {input(1, 256), input(2, 1), input(3, 64), input(4, 65), input(5, 63), input(1, 200)};
  inputs.back().id = 6;  // it starts as the first does
  Embeddings expected;
  for (const Request& each : inputs) expected.merge(embed_all(load(make_plan()), {each}));
  ASSERT_EQ(expected.at(2).size(), 64);
  ASSERT_NE(expected.at(3), expected.at(4));

  for (const auto& [parallel, threads, batch, paged] :
       {std::tuple(1, 3, 7, true), {3, 2, 50, false}, {6, 5, 256, true}}) {
    plan::Plan plan = make_plan(parallel);
    plan.threads = threads;
    if (model.causal) plan.batch_tokens = batch;
    if (paged) plan.devices[0].peak -= MiB + plan.devices[0].weights / 2;
    EXPECT_TRUE(embed_all(load(plan), inputs) == expected) << parallel << " sequences, batch " << batch;
  }
}

TEST_P(PoolerTest, OnlyAnEncodersFirstTokenSeesItsLast) {
  Request changed = input(1, 100);
  changed.id = 2;
  changed.prompt.back() = (changed.prompt.back() + 1) % 100;
  const Embeddings embeddings = embed_all(load(make_plan()), {input(1, 100), changed});
  EXPECT_EQ(embeddings.at(1) == embeddings.at(2), model.causal && model.pooling == graph::Pooling::first);
}

TEST_P(PoolerTest, InputsShareAPassThatAllocatesNothing) {
  Engine& engine = load(make_plan(3));
  embed_all(engine, {input(1, 30), input(2, 30), input(3, 30)});
  for (RequestId id = 4; id <= 6; ++id) engine.submit(input(id, 30));
  const long before = allocations;
  const std::span<const Event> events = engine.step();
  if (!model.causal) {
    EXPECT_EQ(allocations, before);
  }
  EXPECT_EQ(std::ranges::count(events, Finish::stop, &Event::finish), 3);
  EXPECT_EQ(engine.ledger().used(memory::Tag::kv) > 0, model.causal);
}

TEST_P(PoolerTest, AChatModelEmbedsWhileItAnswersAndNoOtherAnswers) {
  Request scored = input(9, 5);
  scored.output = Output::score;
  EXPECT_THAT([&] { load(make_plan()).submit(scored); }, ThrowsMessage<Error>(HasSubstr("no reranker")));
  if (GetParam() != 0) {
    EXPECT_THAT([&] { alone(request(1, 5, 5)); }, ThrowsMessage<Error>(HasSubstr("does not answer")));
    return;
  }
  const Embeddings expected = embed_all(load(make_plan()), {input(1, 90), input(3, 150)});
  const Answer answer = alone(request(2, 10, 30));
  plan::Plan plan = make_plan(3);
  plan.batch_tokens = 16;
  Engine& engine = load(plan);
  for (const Request& each : {input(1, 90), request(2, 10, 30), input(3, 150)}) engine.submit(each);
  std::map<RequestId, Answer> answers;
  Embeddings embeddings;
  while (!engine.idle()) {
    const std::span<const Event> events = engine.step();
    note(events, answers);
    for (const Event& event : events) {
      if (!event.pooled.empty()) embeddings[event.id].assign(event.pooled.begin(), event.pooled.end());
    }
  }
  EXPECT_TRUE(embeddings == expected);
  EXPECT_TRUE(answers[2] == answer);
}

INSTANTIATE_TEST_SUITE_P(Poolings, PoolerTest, testing::Values(0, 1, 2, 3, 11, 12));

}  // namespace
}  // namespace snug::engine::test
