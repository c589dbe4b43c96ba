#include "plan/speed.h"

#include "backends/cpu/kv_cache.h"

namespace snug::plan {
namespace {

// The shares of the memory's bandwidth that the kernels reach.
constexpr double weight_efficiency = 0.9;
constexpr double kv_efficiency = 0.7;

int experts_used(const graph::Graph& model) {
  for (const graph::Node& node : model.nodes) {
    if (std::holds_alternative<graph::Route>(node.operation)) return model[node.outputs[0]].width;
  }
  return 1;
}

}  // namespace

Speed::Speed(const graph::Graph& model, const Host& host)
    : bytes_per_second_(host.bytes_per_second), kv_bytes_per_token_(0) {
  for (const graph::Node& node : model.nodes) {
    if (const auto* attention = std::get_if<graph::Attention>(&node.operation)) {
      kv_bytes_per_token_ +=
          static_cast<double>(cpu::layer_page_bytes(*attention, gguf::Type::f16)) / backends::page_tokens;
    }
  }
  const int used = experts_used(model);
  for (const graph::Weight& weight : model.weights) {
    const int rows = weight.use == graph::Use::table ? 1 : weight.rows;
    weight_bytes_ += static_cast<double>(weight.row_bytes()) * rows * (weight.experts.size() > 1 ? used : 1);
  }
}

double Speed::tokens_per_second(int context) const {
  return bytes_per_second_ / (weight_bytes_ / weight_efficiency + kv_bytes_per_token_ * context / kv_efficiency);
}

}  // namespace snug::plan
