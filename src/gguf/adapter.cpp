#include "gguf/adapter.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "gguf/format.h"
#include "gguf/parser.h"
#include "gguf/quote.h"

namespace snug::gguf {
namespace {

constexpr std::string_view a_suffix = ".lora_a";
constexpr std::string_view b_suffix = ".lora_b";
constexpr std::uint64_t max_rank = 4096;

void check_kind(const Metadata& adapter, const Metadata& model) {
  if (const std::string_view type = adapter.text("adapter.type").value_or(""); type != "lora") {
    fail("its adapter.type is {}, and snug applies only LoRA", quote(type));
  }
  if (adapter.contains("adapter.alora.invocation_tokens")) {
    fail("it is an activated LoRA, which starts within the prompt, and snug applies an adapter to all tokens");
  }
  const std::string_view own = adapter.text("general.architecture").value_or("");
  const std::string_view wanted = model.text("general.architecture").value_or("");
  if (own != wanted) fail("it adapts the family {}, and the model's is {}", quote(own), quote(wanted));
}

// Of a matrix.
void check_shapes(const LowRank& change, const Header& model) {
  const std::string name = quote(change.target);
  // Where the head is the embedding's table, each of the two uses has changes of its own.
  const Tensor* base = model.find(change.target);
  if (base == nullptr && change.target == "output.weight") base = model.find("token_embd.weight");
  if (base == nullptr) fail("it changes the tensor {}, which the model lacks: it was made for another model", name);
  const auto is_matrix = [](const Tensor& tensor) { return tensor.shape[2] == 1 && tensor.shape[3] == 1; };
  if (!is_matrix(*base)) fail("it changes the experts {}, which snug cannot adapt", name);

  const bool is_table = change.target == "token_embd.weight";
  const auto& a = change.a.shape;
  const auto [rank, b_rows] = std::pair(change.b.shape[0], change.b.shape[1]);
  if (!is_matrix(change.a) || !is_matrix(change.b) || a[is_table ? 0 : 1] != rank) {
    fail("the two halves of its change to {} do not fit together", name);
  }
  if (rank < 1 || rank > max_rank) fail("its change to {} has rank {}, and must have 1 to {}", name, rank, max_rank);
  const auto [columns, rows] = is_table ? std::pair(b_rows, a[1]) : std::pair(a[0], b_rows);
  if (columns != base->shape[0] || rows != base->shape[1]) {
    fail("its change to {} is {} x {}, and the model's tensor is {} x {}: it was made for another model", name, columns,
         rows, base->shape[0], base->shape[1]);
  }
}

void check_norm(const Tensor& norm, const Header& model) {
  if (!norm.name.ends_with("_norm.weight")) fail("its tensor {} is no part of a LoRA", quote(norm.name));
  const Tensor* base = model.find(norm.name);
  if (base == nullptr || base->shape != norm.shape || info(norm.type).block_weights != 1) {
    fail("its norm {} does not suit the model: it was made for another", quote(norm.name));
  }
}

}  // namespace

bool is_adapter(const Metadata& metadata) { return metadata.text("general.type") == "adapter"; }

Header read_adapter_header(const os::InputFile& file) {
  Header header = parse_header(file, max_header_size);
  if (!is_adapter(header.metadata)) fail("it is not a LoRA adapter");
  std::ranges::sort(header.tensors, {}, &Tensor::name);
  return header;
}

Adapter read_adapter(const Header& header, float scale, const Header& model) {
  check_kind(header.metadata, model.metadata);
  const double alpha = header.metadata.number("adapter.lora.alpha").value_or(0);
  if (!(std::abs(alpha) <= 1e9)) fail("its adapter.lora.alpha is {}", alpha);
  Adapter adapter{.scale = scale};
  for (const Tensor& tensor : header.tensors) {
    const bool is_a = tensor.name.ends_with(a_suffix);
    if (!is_a && !tensor.name.ends_with(b_suffix)) {
      check_norm(tensor, model);
      adapter.norms.push_back(tensor);
      continue;
    }
    const std::string target = tensor.name.substr(0, tensor.name.size() - a_suffix.size());
    const Tensor* other = header.find(target + std::string(is_a ? b_suffix : a_suffix));
    if (other == nullptr) fail("its tensor {} lacks its other half", quote(tensor.name));
    if (!is_a) continue;
    LowRank& change = adapter.changes.emplace_back(LowRank{target, tensor, *other, scale});
    check_shapes(change, model);
    if (alpha != 0) change.factor = static_cast<float>(scale * alpha / static_cast<double>(other->shape[0]));
  }
  if (adapter.changes.empty()) fail("it changes no matrix");
  return adapter;
}

}  // namespace snug::gguf
