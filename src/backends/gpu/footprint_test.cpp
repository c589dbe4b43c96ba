#include "backends/gpu/footprint.h"

#include <gtest/gtest.h>

#include "backends/gpu/faults.h"
#include "base/error.h"
#include "models/models.h"
#include "models/test_model.h"

namespace snug::gpu {
namespace {

graph::Graph make_model(const models::test::Shape& shape) {
  return models::build_graph(models::test::make_header(shape));
}

TEST(Capacity, GrowsGeometricallyUpToTheLastStep) {
  std::vector<int> steps;
  for (int cells = 1; cells <= 5000; ++cells) {
    const int capacity = capacity_for(cells, 5000);
    ASSERT_GE(capacity, cells);
    if (steps.empty() || steps.back() != capacity) steps.push_back(capacity);
  }
  EXPECT_EQ(steps, (std::vector{256, 512, 768, 1024, 1536, 2048, 3072, 4096, 5120}));
  EXPECT_EQ(capacity_for(1 << 24, 1 << 24), 1 << 24);
}

TEST(Slices, CoverAMatrixWithinAnyLimitAndTheirProductsFitTheWork) {
  const graph::Graph model = make_model({.width = 192, .hidden = 1056, .vocabulary = 5003, .experts = 3});
  const Footprint footprint(model, {}, {.limits = {7, 7}});
  for (std::size_t index = 0; index < model.nodes.size(); ++index) {
    const graph::Node& node = model.nodes[index];
    const Bytes experts_used = node.inputs.size() > 1 ? 2 : 1;
    for (const graph::WeightId matrix : matrices_of(node)) {
      for (Bytes limit = 8 * KiB; limit < 2 * MiB; limit += limit / 8) {
        const std::vector<Slice> slices = cut(model, matrix, limit, 256);
        int rows = 0;
        for (const Slice& slice : slices) {
          ASSERT_EQ(slice.first_row, rows);
          ASSERT_LE(slice.size, limit);
          rows += slice.rows;
        }
        ASSERT_EQ(rows, model[matrix].rows);
        if (slices.size() == 1) continue;
        ASSERT_LE(sizeof(float) * 7 * experts_used * slices[0].rows, footprint.values().work[index].size);
      }
    }
  }
}

TEST(Footprint, KeepsBuffersUnderTheLimitAndScratchSmall) {
  const graph::Graph model = make_model({.layers = 32,
                                         .width = 4096,
                                         .hidden = 14336,
                                         .heads = 32,
                                         .kv_heads = 8,
                                         .vocabulary = 128256,
                                         .context = 8192});
  const Footprint footprint(model, {.max_allocation = 128 * MiB}, {.limits = {512, 1}});
  for (std::size_t stage = 1; stage < model.stages.size(); ++stage) {
    EXPECT_LE(footprint.largest_allocation(stage, 65536), 128 * MiB);
  }
  EXPECT_GT(footprint.largest_allocation(1, 98304), 128 * MiB);
  EXPECT_EQ(footprint.kv_bytes(1, 8192), 32 * MiB);
  EXPECT_LT(footprint.scratch_bytes(8192), 128 * MiB);
}

TEST(Faults, ApplyToTheirOwnCard) {
  const std::string text = "grant=1M,refuse=3; device=Vulkan1, grant=2M";
  EXPECT_EQ(parse_faults(text, "Vulkan0").grant, MiB);
  EXPECT_EQ(parse_faults(text, "Vulkan1").grant, 2 * MiB);
  EXPECT_EQ(parse_faults(text, "Vulkan1").refuse, 3);
  EXPECT_THROW(parse_faults("grnat=1M", "Vulkan0"), Error);
}

}  // namespace
}  // namespace snug::gpu
