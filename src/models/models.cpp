#include "models/models.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "gguf/quote.h"
#include "models/adapters.h"
#include "models/families/families.h"
#include "models/projector.h"

namespace snug::models {
namespace {

struct Family {
  std::string_view name;  // as in general.architecture
  ValueId (*forward)(Network&);
  Kind kind = Kind::decoder;
};

constexpr std::array families = {
    Family{"deepseek2", deepseek2},
    Family{"gemma2", gemma2},
    Family{"gemma3", gemma3},
    Family{"glm4moe", glm4moe},
    Family{"glm4moelite", deepseek2},
    Family{"gpt-oss", gpt_oss},
    Family{"gptoss", gpt_oss},
    Family{"gpt2", gpt2},
    Family{"granite", granite},
    Family{"granitemoe", granite},
    Family{"llama", llama},
    Family{"olmo2", olmo2},
    Family{"olmo3", olmo2},
    Family{"phi3", qwen2},
    Family{"qwen2", qwen2},
    Family{"qwen2moe", qwen2moe},
    Family{"qwen2vl", qwen2vl},
    Family{"qwen25vl", qwen2vl},
    Family{"qwen3", qwen3},
    Family{"qwen3moe", qwen3},
    Family{"qwen3next", qwen3next},
    Family{"qwen35", qwen3next},
    Family{"qwen35moe", qwen3next},
    Family{"bert", bert, Kind::encoder},
    Family{"nomic-bert", nomic_bert, Kind::encoder},
};

const Family& family_of(const gguf::Metadata& metadata) {
  const std::optional<std::string_view> name = metadata.text("general.architecture");
  if (!name) fail("the file is no model: it lacks the setting general.architecture");
  const auto* family = std::ranges::find(families, *name, &Family::name);
  if (family != families.end()) return *family;
  std::string known;
  for (const Family& each : families) known += fmt::format("{}{}", known.empty() ? "" : ", ", each.name);
  fail("the model's family is {}, which snug cannot run. It runs {}", gguf::quote(*name), known);
}

}  // namespace

graph::Graph build_graph(const gguf::Header& header) {
  const Family& family = family_of(header.metadata);
  if (header.tensors.empty()) fail("the file holds no weights: a vocabulary alone serves only `snug tokenize`");
  Network net(header, family.name, family.kind);
  for (const std::string_view prefix : {"v.", "mm."}) net.tensors().pass_over(prefix);
  graph::Graph model = net.finish(family.forward(net));
  apply_adapters(model, header);
  add_vision(header, model);
  return model;
}

}  // namespace snug::models
