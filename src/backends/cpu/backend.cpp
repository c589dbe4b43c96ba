#include "backends/cpu/backend.h"

#include <algorithm>
#include <functional>

#include "backends/cpu/attention.h"
#include "backends/cpu/matrix_node.h"
#include "backends/cpu/row_operations.h"
#include "base/error.h"

namespace snug::cpu {

// One node on one batch.
class Backend::Step {
 public:
  Step(Backend& backend, std::size_t node, const graph::Batch& batch)
      : backend_(backend),
        model_(*backend.model_),
        weights_(backend.footprint_.weights),
        node_(model_.nodes[node]),
        work_(backend.scratch_.data() + backend.footprint_.scratch.work[node].offset),
        batch_(batch),
        rows_(static_cast<int>(model_[node_.outputs[0]].rows == graph::Rows::tokens ? batch.tokens.size()
                                                                                    : batch.output_rows.size())) {}

  void run() const {
    if (rows_ > 0) std::visit(*this, node_.operation);
  }

  void operator()(const graph::Embed& embed) const {
    for_each_row([&](int row) {
      read_row(weights_.matrix(embed.table), embed.by_position ? position(row) : batch_.tokens[row], output(0, row));
    });
  }

  void operator()(const graph::Norm& norm) const {
    for_each_row([&](int row) {
      normalize(norm, input(0, row), weights_.vector(norm.scale), weights_.vector(norm.bias), output(0, row));
    });
  }

  void operator()(const graph::Add& /*add*/) const {
    for_each_row(
        [&](int row) { std::ranges::transform(input(0, row), input(1, row), output(0, row).begin(), std::plus()); });
  }

  void operator()(const graph::RopeAngles& rope) const {
    const bool long_context = rope.long_divisors && backend_.context_ > rope.short_context;
    const ConstRow divisors = weights_.vector(long_context ? rope.long_divisors : rope.divisors);
    for_each_row([&](int row) { rope_angles(rope, divisors, position(row), output(0, row)); });
  }

  void operator()(const graph::Rope& rope) const {
    for_each_row([&](int row) { rotate(rope, input(0, row), input(1, row), output(0, row)); });
  }

  void operator()(const graph::Attention& attention) const {
    const AttentionStep step{attention,          node_.layer,        batch_.runs,        input(0, 0).data(),
                             input(1, 0).data(), input(2, 0).data(), output(0, 0).data()};
    attend(backend_.pool_, *backend_.kernels_, step, backend_.footprint_.kv, backend_.caches_);
  }

  void operator()(const graph::SelectOutputs& /*select*/) const {
    for_each_row([&](int row) { std::ranges::copy(input(0, batch_.output_rows[row]), output(0, row).begin()); });
  }

  void operator()(const graph::Route& /*route*/) const {
    for_each_row([&](int row) { route(input(0, row), indices(output(0, row), 1), output(1, row)); });
  }

  void operator()(const graph::MixExperts& /*mix*/) const {
    for_each_row([&](int row) { mix_experts(input(0, row), input(1, row), output(0, row)); });
  }

  // The four kinds of matrix multiplication.
  void operator()(const auto& /*matmul*/) const {
    std::optional<MatrixNode> matrices = as_matrix_node(model_, node_, rows_, weights_, *backend_.kernels_);
    SNUG_ASSERT(matrices.has_value());
    matrices->inputs.data = input(0, 0).data();
    if (node_.inputs.size() > 1) matrices->routing.experts = indices(input(1, 0), rows_);
    for (std::size_t i = 0; i < matrices->count; ++i) matrices->all[i].results = output(i, 0).data();
    project(backend_.pool_, *backend_.kernels_, matrices->inputs, matrices->projections(), matrices->routing, work_);
  }

 private:
  Row input(std::size_t index, int row) const { return backend_.row_of(node_.inputs[index], row); }
  Row output(std::size_t index, int row) const { return backend_.row_of(node_.outputs[index], row); }

  static std::span<std::int32_t> indices(Row first, int rows) {
    return {reinterpret_cast<std::int32_t*>(first.data()), first.size() * rows};
  }

  int position(int row) const {
    const graph::Run& run = *std::prev(std::ranges::upper_bound(batch_.runs, row, {}, &graph::Run::first_row));
    return run.first_position + row - run.first_row;
  }

  template <class Body>
  void for_each_row(const Body& body) const {
    constexpr int numbers_worth_a_thread = 16384;
    backend_.pool_.for_each(rows_, divide_up(numbers_worth_a_thread, model_[node_.outputs[0]].width), body);
  }

  Backend& backend_;
  const graph::Graph& model_;
  const Weights& weights_;
  const graph::Node& node_;
  std::byte* work_;
  const graph::Batch& batch_;
  int rows_;
};

Backend::Backend(const graph::Graph& model, std::span<const os::InputFile> files, const BackendOptions& options,
                 memory::Ledger& ledger, const Progress& progress)
    : model_(&model),
      ledger_(&ledger),
      context_(options.context),
      kernels_(available_kernels().front()),
      footprint_(model, options.limits, options.layout),
      scratch_(ledger.allocate(memory::Tag::scratch, footprint_.scratch_bytes())),
      caches_(static_cast<std::size_t>(options.sequences)),
      pool_(options.threads) {
  scratch_.touch();
  weights_ = ledger.allocate(memory::Tag::weights, footprint_.weights.size());
  footprint_.weights.load(files, weights_.data(), scratch_.data(), progress);
}

void Backend::run(const graph::Stage& stage, const graph::Batch& batch) {
  for (std::size_t node = stage.first_node; node < stage.end_node; ++node) Step(*this, node, batch).run();
}

std::span<float> Backend::row_of(graph::ValueId id, int row) const {
  const auto width = static_cast<std::size_t>((*model_)[id].width);
  return {reinterpret_cast<float*>(scratch_.data() + footprint_.scratch[id].offset) + width * row, width};
}

}  // namespace snug::cpu
