#include "backends/cpu/backend.h"

#include <algorithm>
#include <functional>

#include "backends/cpu/attention.h"
#include "backends/cpu/matrix_node.h"
#include "backends/cpu/recurrence.h"
#include "backends/cpu/row_operations.h"
#include "base/error.h"

namespace snug::cpu {

// One node on one batch.
class Backend::Step {
 public:
  Step(Backend& backend, std::size_t node, const graph::Batch& batch, const backends::PageTable& pages)
      : backend_(backend),
        model_(*backend.model_),
        vectors_(backend.vectors_),
        index_(node),
        node_(model_.nodes[node]),
        work_(backend.scratch_.data() + backend.footprint_.scratch().work[node].offset),
        batch_(batch),
        pages_(pages),
        rows_(graph::rows_in(batch, model_[node_.outputs[0]])) {}

  void run() const {
    if (rows_ > 0) std::visit(*this, node_.operation);
  }

  void operator()(const graph::Embed& embed) const {
    constexpr int rows_at_once = 64;  // they may come from the disk, and no memory can be given up meanwhile
    for (int first = 0; first < rows_; first += rows_at_once) {
      const auto held = backend_.pager_.hold();
      backend_.pool_->for_each(std::min(rows_at_once, rows_ - first), 4, [&](int offset) {
        const int row = first + offset;
        if (embed.by != graph::Embed::By::token || shown_row(row) == nullptr) {
          backend_.pager_.read_row(embed.table, table_row(embed, row), output(0, row));
        } else if (index_ == 0) {
          std::copy_n(shown_row(row), output(0, row).size(), output(0, row).begin());
        } else {  // an adapter's table adds nothing to an image
          std::ranges::fill(output(0, row), 0.0F);
        }
      });
    }
  }

  void operator()(const graph::Norm& norm) const {
    for_each_row(
        [&](int row) { normalize(norm, input(0, row), vectors_[norm.scale], vectors_[norm.bias], output(0, row)); });
  }

  void operator()(const graph::Add& /*add*/) const {
    for_each_row(
        [&](int row) { std::ranges::transform(input(0, row), input(1, row), output(0, row).begin(), std::plus()); });
  }

  void operator()(const graph::Scale& how) const {
    const bool of_lookups = index_ < model_.stages.front().end_node;
    for_each_row([&](int row) {
      const bool spared = of_lookups && shown_row(row) != nullptr;
      scale(spared ? graph::Scale() : how, *backend_.kernels_, input(0, row), output(0, row));
    });
  }

  void operator()(const graph::Gate& how) const {
    const Kernels::Activate activate = activation_of(how.activation, *backend_.kernels_);
    for_each_row([&](int row) { gate(activate, input(0, row), input(1, row), output(0, row)); });
  }

  void operator()(const graph::Pick& pick) const {
    for_each_row([&](int row) {
      float* next = output(0, row).data();
      for (int head = 0; head < pick.heads; ++head) {
        for (const auto& [from, first, size, stride] : pick.pieces) {
          next = std::copy_n(&input(from, row)[first + head * stride], size, next);
        }
      }
    });
  }

  void operator()(const graph::RopeAngles& rope) const {
    const bool long_context = rope.long_divisors && backend_.context_ > rope.short_context;
    const ConstRow divisors = vectors_[long_context ? rope.long_divisors : rope.divisors];
    for_each_row([&](int row) {
      const int at = position(row);
      const bool seen = !batch_.sights.empty() && !rope.axes.empty();
      rope_angles(rope, divisors, seen ? batch_.sights[row].coordinates : std::array{at, at, at}, output(0, row));
    });
  }

  void operator()(const graph::Rope& rope) const {
    for_each_row([&](int row) { rotate(rope, input(0, row), input(1, row), output(0, row)); });
  }

  void operator()(const graph::Attention& attention) const {
    const AttentionStep step{attention,          node_.layer,        batch_.runs,         input(0, 0).data(),
                             input(1, 0).data(), input(2, 0).data(), output(0, 0).data(), vectors_[attention.sinks],
                             batch_.sights};
    if (attention.causal) {
      attend(*backend_.pool_, *backend_.kernels_, step, backend_.kv_, pages_);
    } else {
      attend_within_runs(*backend_.pool_, *backend_.kernels_, step, work_);
    }
  }

  void operator()(const graph::Convolve& how) const {
    convolve(*backend_.pool_, *backend_.kernels_, recurrence(), how.taps, vectors_[how.kernel], input(0, 0).data(),
             output(0, 0).data());
  }

  void operator()(const graph::DeltaRule& rule) const {
    apply_delta_rule(*backend_.pool_, recurrence(), rule,
                     {input(0, 0).data(), input(1, 0).data(), input(2, 0).data(), vectors_[rule.decay],
                      vectors_[rule.decay_bias], output(0, 0).data()});
  }

  void operator()(const graph::SelectOutputs& /*select*/) const {
    for_each_row([&](int row) {
      std::copy_n(input(0, batch_.output_rows[row]).data(), output(0, row).size(), output(0, row).begin());
    });
  }

  void operator()(const graph::Route& how) const {
    for_each_row(
        [&](int row) { route(how, input(0, row), vectors_[how.bias], indices(output(0, row), 1), output(1, row)); });
  }

  void operator()(const graph::MixExperts& /*mix*/) const {
    for_each_row([&](int row) { mix_experts(input(0, row), input(1, row), output(0, row)); });
  }

  // The five kinds of matrix multiplication.
  void operator()(const auto& /*matmul*/) const {
    std::optional<MatrixNode> matrices =
        as_matrix_node(model_, backend_.pager_.slices(), index_, rows_, *backend_.kernels_);
    SNUG_ASSERT(matrices.has_value());
    matrices->inputs.data = input(0, 0).data();
    if (node_.inputs.size() > 1) matrices->routing.experts = indices(input(1, 0), rows_);
    for (std::size_t i = 0; i < matrices->count; ++i) {
      Projection& projection = matrices->all[i];
      projection.results = output(i, 0).data();
      projection.up.bias = vectors_[projection.sheet->bias].data();
      if (projection.gate) projection.gate->bias = vectors_[projection.sheet->gate_bias].data();
    }
    const Multiplication multiplication(*backend_.pool_, *backend_.kernels_, matrices->inputs, matrices->projections(),
                                        matrices->routing, work_);
    backend_.pager_.visit(index_, multiplication.products_by_expert(), rows_,
                          [&](std::span<const Operand> wave) { multiplication.run(wave); });
  }

 private:
  Row input(std::size_t index, int row) const { return backend_.row_of(node_.inputs[index], row); }
  Row output(std::size_t index, int row) const { return backend_.row_of(node_.outputs[index], row); }

  Recurrence recurrence() const { return {backend_.states_, node_.layer, pages_.states.steps()}; }

  static std::span<std::int32_t> indices(Row first, int rows) {
    return {reinterpret_cast<std::int32_t*>(first.data()), first.size() * rows};
  }

  const graph::Run& run_of(int row) const {
    return *std::prev(std::ranges::upper_bound(batch_.runs, row, {}, &graph::Run::first_row));
  }

  int position(int row) const {
    const graph::Run& run = run_of(row);
    return run.first_position + row - run.first_row;
  }

  const float* shown_row(int row) const { return batch_.sights.empty() ? nullptr : batch_.sights[row].row; }

  int table_row(const graph::Embed& embed, int row) const {
    if (embed.by == graph::Embed::By::token) return batch_.tokens[row];
    if (embed.by == graph::Embed::By::position) return position(row);
    const int second_text = run_of(row).second_text;
    return second_text > 0 && position(row) >= second_text && model_[embed.table].rows > 1 ? 1 : 0;
  }

  template <class Body>
  void for_each_row(const Body& body) const {
    constexpr int numbers_worth_a_thread = 16384;
    backend_.pool_->for_each(rows_, divide_up(numbers_worth_a_thread, model_[node_.outputs[0]].width), body);
  }

  Backend& backend_;
  const graph::Graph& model_;
  const VectorWeights& vectors_;
  std::size_t index_;
  const graph::Node& node_;
  std::byte* work_;
  const graph::Batch& batch_;
  const backends::PageTable& pages_;
  int rows_;
};

Backend::Backend(const graph::Graph& model, std::span<const os::InputFile> files, const BackendOptions& options,
                 ThreadPool& pool, memory::Ledger& ledger)
    : model_(&model),
      pool_(&pool),
      context_(options.context),
      kernels_(available_kernels().front()),
      footprint_(model, options.shape),
      scratch_(ledger.allocate_touched(memory::Tag::scratch, footprint_.scratch_bytes())),
      vectors_(model, files, ledger),
      pager_(model, files, options.ring_slots, pool, ledger),
      kv_(model, options.stages, options.shape.kv_type, ledger),
      states_(model, options.stages, ledger) {
  pager_.host(options.stages);
}

void Backend::run(std::size_t node, const graph::Batch& batch, const backends::PageTable& pages) {
  Step(*this, node, batch, pages).run();
}

void Backend::store_in_cache(const graph::Node& attention, const graph::Batch& batch,
                             const backends::PageTable& pages) {
  const AttentionStep step{.shape = std::get<graph::Attention>(attention.operation),
                           .layer = attention.layer,
                           .runs = batch.runs,
                           .keys = rows_of(attention.inputs[1]),
                           .values = rows_of(attention.inputs[2])};
  cpu::store_in_cache(*pool_, step, kv_, pages);
}

std::span<float> Backend::row_of(graph::ValueId id, int row) const {
  const auto width = static_cast<std::size_t>((*model_)[id].width);
  return {reinterpret_cast<float*>(scratch_.data() + footprint_.scratch()[id].offset) + width * row, width};
}

}  // namespace snug::cpu
