#include "models/models.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "base/error.h"
#include "graph/liveness.h"
#include "models/test_model.h"

namespace snug::models {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

gguf::Tensor& tensor(gguf::Header& header, std::string_view name) {
  return *std::ranges::find(header.tensors, name, &gguf::Tensor::name);
}

TEST(Models, NamesWhatIsWrong) {
  using Change = std::function<void(gguf::Header&)>;
  const auto set = [](const char* key, auto value) -> Change {
    return [=](gguf::Header& header) { header.metadata.set(key, value); };
  };
  const std::vector<std::pair<Change, const char*>> cases = {
      {set("general.architecture", "mamba"), "\"mamba\", which snug cannot run. It runs deepseek2, gemma2"},
      {set("general.architecture", "qwen2"), "lacks the setting qwen2.embedding_length"},
      {set("llama.block_count", 0U), "llama.block_count is 0"},
      {set("llama.block_count", 4000000000U), "must be from 1 to 1024"},
      {set("llama.block_count", 3U), "lacks the tensor blk.2.attn_norm.weight"},
      {set("llama.block_count", 1U), "\"blk.1.attn_k.weight\", which a llama model has no use for"},
      {set("llama.attention.head_count", 128U), "heads have 0 numbers"},
      {set("llama.attention.head_count_kv", 3U), "cannot share"},
      {set("llama.attention.key_length", 1024U), "from 1 to 576"},
      {set("llama.feed_forward_length", 128U),
       "ffn_gate.weight is 64 x 96, but the model's settings call for 64 x 128"},
      {set("llama.attention.layer_norm_rms_epsilon", NAN), "must be a number above 0"},
      {set("llama.rope.dimension_count", 7U), "do not make pairs"},
      {set("llama.rope.dimension_count", 18U), "from 1 to 16"},
      {set("llama.rope.freq_base", 0.5F), "must be above 1"},
      {set("llama.rope.scaling.type", "dynamic"), "RoPE scaling is \"dynamic\""},
      {set("llama.expert_count", 4U), "llama.expert_used_count is 0"},
      {[](gguf::Header& header) { tensor(header, "output_norm.weight").type = gguf::Type::q8_0; }, "must be F32, F16"},
      {[](gguf::Header& header) { header.tensors.clear(); }, "holds no weights"},
  };
  for (const auto& [change, message] : cases) {
    gguf::Header header = test::make_header({});
    change(header);
    EXPECT_THAT([&] { build_graph(header); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST(Models, TakesExpertsFromATensorEach) {
  gguf::Header header = test::make_header({.layers = 1, .experts = 3});
  gguf::Tensor single = tensor(header, "blk.0.ffn_up_exps.weight");
  std::erase_if(header.tensors, [&](const gguf::Tensor& other) { return other.name == single.name; });
  single.shape[2] = 1;
  for (const char* name : {"blk.0.ffn_up.0.weight", "blk.0.ffn_up.1.weight", "blk.0.ffn_up.2.weight"}) {
    single.name = name;
    header.tensors.push_back(single);
  }
  test::settle(header);
  const graph::Graph model = build_graph(header);
  const auto up = std::ranges::find(model.weights, "blk.0.ffn_up.0.weight", &graph::Weight::name);
  ASSERT_EQ(up->experts.size(), 3);
  EXPECT_EQ(up->experts[2].offset, tensor(header, "blk.0.ffn_up.2.weight").offset);
}

TEST(Models, StagesCoverTheNodesAndEndAfterEachRouter) {
  const graph::Graph model = build_graph(test::make_header({.layers = 3, .experts = 4}));
  ASSERT_EQ(model.stages.size(), 1 + 3 * 2 + 1);
  std::size_t next = 0;
  for (std::size_t i = 0; i < model.stages.size(); ++i) {
    EXPECT_EQ(model.stages[i].first_node, next);
    next = model.stages[i].end_node;
    EXPECT_EQ(std::holds_alternative<graph::Route>(model.nodes[next - 1].operation),
              model.stages[i].kind == graph::StageKind::layer);
  }
  EXPECT_EQ(next, model.nodes.size());
}

graph::ScratchLayout scratch_of(const graph::Graph& model) {
  return graph::lay_out_scratch(model, {.tokens = 7, .outputs = 2},
                                {64, [](const graph::Node& node) { return 100 * node.inputs.size(); }});
}

// Runs the graph on a scratch buffer in which every byte says who wrote it.
TEST(Liveness, NoValueIsOverwrittenWhileItIsNeeded) {
  const graph::Graph model = build_graph(test::make_header({.experts = 4}));
  const graph::ScratchLayout layout = scratch_of(model);
  std::vector<int> writer(layout.size, -1);
  const auto bytes = [&](graph::Extent extent) { return std::span(writer).subspan(extent.offset, extent.size); };
  const auto intact = [&](graph::ValueId id) {
    const Bytes size = sizeof(float) * model[id].width * (model[id].rows == graph::Rows::tokens ? 7 : 2);
    return layout[id].offset % 64 == 0 &&
           std::ranges::count(bytes(layout[id]), static_cast<int>(id)) >= static_cast<int>(size);
  };
  for (std::size_t node = 0; node < model.nodes.size(); ++node) {
    for (const graph::ValueId id : model.nodes[node].outputs)
      std::ranges::fill(bytes(layout[id]), static_cast<int>(id));
    ASSERT_GE(layout.work[node].size, 100 * model.nodes[node].inputs.size());
    std::ranges::fill(bytes(layout.work[node]), -1);
    ASSERT_TRUE(std::ranges::all_of(model.nodes[node].inputs, intact)) << node;
    ASSERT_TRUE(std::ranges::all_of(model.nodes[node].outputs, intact)) << node;
  }
}

TEST(Liveness, ScratchDoesNotGrowWithTheLayers) {
  EXPECT_EQ(scratch_of(build_graph(test::make_header({.layers = 8}))).size,
            scratch_of(build_graph(test::make_header({.layers = 80}))).size);
}

}  // namespace
}  // namespace snug::models
