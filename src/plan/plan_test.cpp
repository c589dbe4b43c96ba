// Plans for the host and its disk.
#include "base/error.h"
#include "plan/test_plans.h"

namespace snug::plan::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Ge;
using testing::HasSubstr;
using testing::Lt;

Refusal refused(Bytes available, const Wishes& wishes) {
  return std::get<Refusal>(make_plan(eight_billion(), with(available), wishes));
}

int number_after(const std::vector<std::string>& suggestions, const std::string& flag) {
  for (const std::string& text : suggestions) {
    if (const auto at = text.find(flag); at != std::string::npos) return std::stoi(text.substr(at + flag.size()));
  }
  return 0;
}

TEST(Plan, TheDefaultContextIsTheLongestThatFitsAndIsFastEnough) {
  EXPECT_EQ(planned(with(60 * GiB), {}).context, 131072);
  EXPECT_EQ(planned(with(60 * GiB), {}).devices[0].kv, 16 * GiB);
  EXPECT_GT(planned(with(10 * GiB), {}).devices[0].kv, 9 * GiB);

  for (const auto& [available, speed] : {std::pair(60 * GiB, 3.0), {10 * GiB, 1}}) {
    const Plan fast = planned(with(available), {.min_speed = speed});
    EXPECT_GE(fast.tokens_per_second, speed);
    EXPECT_LT(planned(with(available), {.context = fast.context + 64, .min_speed = 0}).tokens_per_second, speed);
  }
  EXPECT_THAT(planned(with(60 * GiB), {.min_speed = 1000}).warnings, Contains(HasSubstr("under --min-speed")));
}

TEST(Plan, SlowArithmeticLimitsThePredictedSpeed) {
  const auto speed = [](double multiply_adds, int threads) {
    Machine machine = with(60 * GiB);
    machine.host.multiply_adds_per_second = multiply_adds;
    Wishes wishes{.context = 4096};
    wishes.threads = threads;
    return planned(machine, wishes).tokens_per_second;
  };
  EXPECT_EQ(speed(1e13, 8), speed(0, 8));
  EXPECT_LT(speed(2e10, 8), speed(0, 8) / 4);
  EXPECT_NEAR(speed(2e10, 2) / speed(2e10, 8), 0.25, 0.01);
  EXPECT_EQ(speed(2e10, 16), speed(2e10, 8));
}

TEST(Plan, ALongDefaultContextStartsAsFastAsAShortOne) {
  for (Bytes available = 2 * GiB; available < 12 * GiB; available += 250 * MiB) {
    const Plan brief = planned(with(available), {.context = 2048});
    const Plan plan = planned(with(available), {});
    EXPECT_GT(plan.context, 8192);
    EXPECT_GE(plan.start_tokens_per_second, 0.97 * brief.start_tokens_per_second);
    EXPECT_GE(plan.batch_tokens, brief.batch_tokens);
  }
}

TEST(Plan, WhereTheModelJustFitsNeitherTheContextNorTheBatchCollapses) {
  const graph::Graph small = models::build_graph(models::test::make_header({30, 576, 1536, 9, 3, 49152, 8192}));
  for (const auto& [model, step] : {std::pair(&eight_billion(), 4 * MiB), {&small, MiB}}) {
    const Bytes weights = planned(with(60 * GiB), {}, *model).devices[0].weights;
    int context = 0;
    for (Bytes memory = weights - 20 * step; memory < weights + 120 * step; memory += step) {
      const Plan plan = planned(with(60 * GiB), {.memory = memory, .draft_tokens = 15}, *model);
      ASSERT_GE(plan.context, context - 64) << memory;
      context = plan.context;
      ASSERT_GE(plan.batch_tokens, model == &small ? 64 : 256) << memory;
    }
  }
}

TEST(Plan, MemoryDoesNotChooseTheRopeFactors) {
  EXPECT_EQ(rope_context(planned(with(2 * GiB), {})), 131072);
  EXPECT_EQ(rope_context(planned(with(2 * GiB), {.context = 512})), 512);
}

TEST(Plan, NamesWhoSetTheLimit) {
  EXPECT_EQ(planned(with(20 * GiB), {.memory = 12 * GiB}).devices[0].limited_by, "--memory");
  EXPECT_EQ(planned(with(20 * GiB), {.memory = 30 * GiB}).devices[0].limited_by, "the container");
  EXPECT_THAT(refused(6 * GiB, {.min_speed = 1}).reason, HasSubstr("limited by the container"));  // in spite of swap
}

TEST(Plan, TheCushionIsTheMarginUnderTheMachinesLimit) {
  for (const auto& [available, cushion] :
       {std::pair(256 * MiB, 32 * MiB), {GiB, 64 * MiB}, {5000 * MiB, 100 * MiB}, {60 * GiB, 512 * MiB}}) {
    const Plan plan = planned(with(available), {.context = 64, .min_speed = 0});
    EXPECT_EQ(plan.cushion, cushion);
    EXPECT_EQ(plan.devices[0].budget, available - cushion);
  }
  EXPECT_EQ(planned(with(60 * GiB), {.memory = 1000 * MiB}).devices[0].budget, 980 * MiB);
}

TEST(Plan, SequencesShareAPoolThatHoldsAtLeastOneContext) {
  EXPECT_EQ(planned(with(60 * GiB), {.context = 8192, .parallel = 4}).kv_tokens, 4 * 8192);
  const Plan tight = planned(with(10 * GiB), {.context = 8192, .parallel = 4});
  EXPECT_THAT(tight.kv_tokens, AllOf(Ge(8192), Lt(3 * 8192)));
  EXPECT_FALSE(tight.pages);
  EXPECT_EQ(planned(with(4 * GiB), {.context = 1024, .parallel = 4}).kv_tokens, 4 * 1024);
}

TEST(Plan, LayersWithAWindowCacheLittleAndOtherSequencesWindowsTakeOnlyFreeRoom) {
  const Plan plan = planned(with(60 * GiB), {}, windowed());
  EXPECT_EQ(std::tie(plan.context, plan.window_tokens), std::tuple(131072, 4544));
  EXPECT_EQ(plan.devices[0].kv, (5 * 131072 + 27 * 4544) * 4 * KiB);
  EXPECT_GT(plan.tokens_per_second, 2 * planned(with(60 * GiB), {}).tokens_per_second);
  EXPECT_EQ(planned(with(60 * GiB), {.context = 512}, windowed()).devices[0].kv, 64 * MiB);

  EXPECT_EQ(planned(with(60 * GiB), {.parallel = 8}, windowed()).window_tokens, 21120);
  const Plan tight = planned(with(12 * GiB), {.context = 131072, .parallel = 8}, windowed());
  EXPECT_THAT(tight.window_tokens, AllOf(Ge(4544), Lt(21120)));
  EXPECT_FALSE(tight.pages);
  EXPECT_EQ(layers_on_cards(planned(with(20 * GiB, {card(13 * GiB, 400e9)}), {.context = 131072}, windowed())), 32);
}

TEST(Plan, PagingTakesLargeBatchesAndALongRing) {
  const Plan resident = planned(with(20 * GiB), {.context = 2048});
  EXPECT_EQ(std::tuple(resident.batch_tokens, resident.ring_slots, resident.devices.size()), std::tuple(256, 8, 1U));

  const Plan paged = planned(with(4 * GiB), {.context = 2048});
  EXPECT_EQ(std::tie(paged.batch_tokens, paged.ring_slots, paged.pages), std::tuple(1024, 32, true));
  EXPECT_EQ(paged.devices[0].weights + on_disk(paged), resident.devices[0].weights);
  const auto streamed = static_cast<double>(on_disk(paged) - 532 * MiB);  // without the table
  EXPECT_NEAR(paged.tokens_per_second * streamed / 2e9, 0.85, 0.15);

  Machine unknown_disk = with(4 * GiB);
  unknown_disk.disk = {};
  EXPECT_LT(planned(unknown_disk, {.context = 2048, .min_speed = 0}).tokens_per_second, paged.tokens_per_second);
}

TEST(Plan, LeavingOutTheTableCostsNothing) {
  const Plan whole = planned(with(20 * GiB), {.context = 2048});
  const Plan plan = planned(with(20 * GiB), {.context = 2048, .memory = whole.devices[0].total(), .min_speed = 1000});
  EXPECT_GT(on_disk(plan), 0);
  EXPECT_EQ(std::tie(plan.tokens_per_second, plan.batch_tokens), std::tie(whole.tokens_per_second, whole.batch_tokens));
}

TEST(Plan, ATableThatTheHeadMultipliesIsReadWhole) {
  gguf::Header header = models::test::make_header({2, 1024, 1024, 8, 8, 256000});
  std::erase_if(header.tensors, [](const gguf::Tensor& tensor) { return tensor.name == "output.weight"; });
  const graph::Graph tied = models::build_graph(header);
  const Plan plan = planned(with(GiB), {.memory = 200 * MiB}, tied);
  EXPECT_TRUE(plan.pages);
  EXPECT_LT(plan.tokens_per_second * static_cast<double>(on_disk(plan)), 2e9);
}

TEST(Plan, ExpertsFromDiskCostOnlyTheirMisses) {
  const Plan plan = planned(with(4 * GiB), {.context = 2048}, mixture());
  const double uniform_misses = static_cast<double>(on_disk(plan)) / 16;  // 2 of 32 experts
  EXPECT_THAT(plan.tokens_per_second * uniform_misses / 2e9, AllOf(Ge(0.9), Lt(2)));
}

TEST(Plan, TheSmallestPlanKeepsNoMatrixAndGivesUpSpeculation) {
  Wishes wishes{.context = 64, .memory = 1, .min_speed = 0, .draft_tokens = 15};
  const Refusal refusal = refused(60 * GiB, wishes);
  EXPECT_LT(refusal.needed, 64 * MiB);
  wishes.memory = refusal.needed + 4 * MiB;  // and the margin
  const Plan plan = planned(with(60 * GiB), wishes);
  EXPECT_EQ(std::tie(plan.batch_tokens, plan.ring_slots, plan.draft_tokens), std::tuple(16, 2, 0));
  EXPECT_LT(plan.devices[0].weights, 2 * MiB);
  --*wishes.memory;
  EXPECT_EQ(refused(60 * GiB, wishes).needed, refusal.needed);
  EXPECT_THAT(refused(60 * GiB, wishes).reason, HasSubstr("too little"));
  wishes.memory = 256 * MiB;
  EXPECT_EQ(planned(with(60 * GiB), wishes).draft_tokens, 15);
}

TEST(Plan, ADraftModelIsCountedWholeOrLeftOut) {
  const graph::Graph draft = models::build_graph(models::test::make_header({8, 1024, 4096, 16, 4, 128256, 131072}));
  Wishes wishes{.context = 1024, .draft_tokens = 7};
  const DevicePlan without = planned(with(20 * GiB), wishes).devices[0];
  wishes.draft = &draft;
  const Plan plan = planned(with(20 * GiB), wishes);
  const Bytes matrices =
      planned(with(20 * GiB), {}, draft).devices[0].weights - cpu::Footprint(draft, {}).fixed_weight_bytes();
  EXPECT_EQ(plan.devices[0].peak - without.peak, matrices + fixed_host_bytes(draft, draft_plan(plan, draft)));

  const Plan tight = planned(with(500 * MiB), wishes);
  EXPECT_EQ(tight.draft_batch_tokens, 0);
  EXPECT_THAT(tight.warnings, Contains(HasSubstr("draft model is left out")));
}

TEST(Plan, WhatARefusalSuggestsIsAccepted) {
  // Over the budget, and too slow.
  for (const Wishes& wishes :
       {Wishes{.context = 131072, .memory = 10 * GiB}, {.context = 65536, .memory = 13 * GiB, .min_speed = 1}}) {
    const Refusal refusal = refused(60 * GiB, wishes);
    EXPECT_GT(refusal.needed, 15 * GiB);
    Wishes shorter = wishes;
    shorter.context = number_after(refusal.suggestions, "--ctx ");
    EXPECT_EQ(planned(with(60 * GiB), shorter).context, shorter.context);
    *shorter.context += 64;
    EXPECT_GT(refused(60 * GiB, shorter).needed, refusal.available);

    Wishes larger = wishes;
    larger.memory = number_after(refusal.suggestions, "--memory ") * MiB;
    EXPECT_EQ(planned(with(60 * GiB), larger).context, wishes.context);
    *larger.memory -= 64 * MiB;
    EXPECT_GT(refused(60 * GiB, larger).needed, refusal.available);

    Wishes coarser = wishes;
    coarser.kv_type = gguf::Type::q8_0;
    EXPECT_THAT(refusal.suggestions, Contains(HasSubstr("--kv-type q8_0")));
    EXPECT_EQ(planned(with(60 * GiB), coarser).context, wishes.context);
    EXPECT_EQ(refusal.suggestions.back().ends_with("--min-speed 0."), wishes.min_speed == 1);
  }
  EXPECT_THAT(refused(5500 * MiB, {.min_speed = 2}).suggestions, Contains(HasSubstr("the same model in Q4_K_M")));
  EXPECT_THAT(refused(2 * GiB, {.min_speed = 2}).suggestions, Contains(HasSubstr("this one has 8.0 billion")));
  EXPECT_EQ(refused(0, {}).available, 0);
}

TEST(Plan, RefusesWishesThatMakeNoSense) {
  const auto wrong_usage = testing::Throws<Error>(testing::Property(&Error::failure, Failure::usage));
  for (const Wishes& wishes : {Wishes{.context = 0},
                               {.context = max_context + 1},
                               {.parallel = 0},
                               {.threads = -1},
                               {.min_speed = -1},
                               {.draft_tokens = -1},
                               {.gpu_layers = -1}}) {
    EXPECT_THAT([&] { make_plan(eight_billion(), with(60 * GiB), wishes); }, wrong_usage);
  }
  const graph::Graph narrow_heads = models::build_graph(models::test::make_header({}));
  EXPECT_THAT([&] { make_plan(narrow_heads, with(GiB), {.kv_type = gguf::Type::q8_0}); }, wrong_usage);
  EXPECT_GT(refused(60 * GiB, {.context = max_context, .parallel = max_parallel}).needed, 2048 * GiB);
}

}  // namespace
}  // namespace snug::plan::test
