#include "cli/bench_work.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <vector>

namespace snug::cli {
namespace {

// In the order of graph::Operation.
constexpr auto operation_names = std::to_array<std::string_view>(
    {"embed", "norm", "matmul", "matmul", "matmul", "add", "scale", "gate", "pick", "rope angles", "rope", "attention",
     "convolve", "delta rule", "select outputs", "route", "matmul", "matmul", "mix experts"});
static_assert(operation_names.size() == std::variant_size_v<graph::Operation>);

std::vector<graph::WeightId> matrices_of(const graph::Operation& operation) {
  std::vector<graph::WeightId> matrices;
  if (const auto* plain = std::get_if<graph::Matmul>(&operation)) {
    for (const graph::Linear& linear : plain->linears) matrices.push_back(linear.matrix);
  } else if (const auto* gated = std::get_if<graph::GatedMatmul>(&operation)) {
    if (gated->gate) matrices.push_back(gated->gate->matrix);
    matrices.push_back(gated->up.matrix);
  } else if (const auto* by_head = std::get_if<graph::HeadMatmul>(&operation)) {
    matrices.push_back(by_head->matrix);
  } else if (const auto* into = std::get_if<graph::ExpertGatedMatmul>(&operation)) {
    matrices.push_back(into->gate);
    matrices.push_back(into->up);
  } else if (const auto* out_of = std::get_if<graph::ExpertMatmul>(&operation)) {
    matrices.push_back(out_of->matrix);
  }
  return matrices;
}

// "blk.3.attn_q.weight" has the role "attn_q". The table of tokens is multiplied only in place of an output matrix.
std::string_view role_of(std::string_view name) {
  if (name.starts_with("blk.")) name.remove_prefix(name.find('.', 4) + 1);
  if (name.ends_with(".weight")) name = name.substr(0, name.rfind('.'));
  return name == "token_embd" ? "output" : name;
}

void add_to_list(std::string& list, std::string_view item) {
  if (("+" + list + "+").find("+" + std::string(item) + "+") != std::string::npos) return;
  list.append(list.empty() ? "" : "+").append(item);
}

Work attention_work(const graph::Attention& attention, const PassShape& pass) {
  const double seen = attention.window > 0 ? std::min<double>(pass.seen, attention.window) : pass.seen;
  const gguf::TypeInfo& type = gguf::info(pass.kv_type);
  const int cached = attention.kv_heads * (attention.key_size + (attention.latent ? 0 : attention.value_size));
  return {.bytes = seen * cached * type.block_bytes / type.block_weights / pass.tokens,
          .multiply_adds = seen * attention.heads * (attention.key_size + attention.value_size)};
}

// Tokens are taken to choose their experts evenly, and apart from each other.
Work matrix_work(const graph::Graph& model, const graph::Node& node, const graph::Weight& matrix,
                 const PassShape& pass) {
  const double tokens = static_cast<double>(pass.sequences) * pass.tokens;
  const double rows = model[node.outputs[0]].rows == graph::Rows::tokens ? tokens : pass.sequences * pass.outputs;
  const auto experts = static_cast<double>(matrix.experts.size());
  const double used = node.inputs.size() > 1 ? model[node.inputs[1]].width : 1;
  const double experts_read = experts * (1 - std::pow(1 - used / experts, rows));
  return {.bytes = experts_read * matrix.rows * static_cast<double>(matrix.row_bytes()) / tokens,
          .multiply_adds = used * matrix.rows * matrix.columns * rows / tokens};
}

}  // namespace

NodeWork work_of(const graph::Graph& model, const graph::Node& node, const PassShape& pass) {
  NodeWork result{.name = std::string(operation_names[node.operation.index()])};
  if (const auto* attention = std::get_if<graph::Attention>(&node.operation)) {
    if (attention->causal) result.types = gguf::info(pass.kv_type).name;
    result.work = attention_work(*attention, pass);
  }
  std::string roles;
  for (const graph::WeightId id : matrices_of(node.operation)) {
    add_to_list(roles, role_of(model[id].name));
    add_to_list(result.types, gguf::info(model[id].type).name);
    result.work += matrix_work(model, node, model[id], pass);
  }
  if (!roles.empty()) result.name += " " + roles;
  return result;
}

}  // namespace snug::cli
