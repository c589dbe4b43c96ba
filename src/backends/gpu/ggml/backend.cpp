// A card as the engine sees it.
#include <algorithm>
#include <cstring>
#include <list>
#include <map>
#include <set>

#include "backends/gpu/cards.h"
#include "backends/gpu/ggml/borrowed_operands.h"
#include "backends/gpu/ggml/held_stages.h"
#include "backends/gpu/ggml/pass_inputs.h"
#include "backends/gpu/ggml/support.h"

namespace snug::gpu {
namespace {

class Backend : public backends::Accelerator {
 public:
  Backend(const graph::Graph& model, std::span<const os::InputFile> files, const Options& options,
          memory::Ledger& ledger)
      : model_(model),
        files_(files),
        ledger_(ledger),
        context_(options.context),
        footprint_(model, options.traits, options.shape),
        lowering_(model, footprint_),
        device_(options.id, read_faults(options.id)),
        transfers_(device_),
        stages_(device_, model, footprint_, ledger) {}

  void take(std::size_t stage, std::span<std::byte> buffer) override {
    device_.guard([&] {
      stages_.take(stage, capacity_, files_, buffer);
      if (warms_up() && warm_kinds_.insert(model_.stages[stage].kind).second) warm_up(stage);
    });
  }

  void drop(std::size_t stage) override {
    recent_.clear();
    device_.guard([&] { stages_.drop(stage); });
  }

  void set_capacity(int cells) override {
    if (cells == capacity_) return;
    recent_.clear();
    device_.guard([&] {
      if (cells < capacity_) device_.start_backend();  // the driver's pools never shrink, and the plan's share does
      inputs_.reset();
      guest_cache_.reset();
      guest_reservation_ = {};
      scratch_ = {};
      const Bytes guest_bytes = footprint_.guest_cache_bytes(cells);
      scratch_ = ledger_.reserve(memory::Tag::scratch, footprint_.scratch_bytes(cells) - charged(guest_bytes));
      if (!values_) values_ = device_.allocate(footprint_.values().size, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
      if (!room_ && footprint_.shape().borrows) {
        room_ = device_.allocate(footprint_.borrowed().size, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
      }
      inputs_.emplace(device_, footprint_, cells);
      stages_.resize_caches(cells);
      guest_reservation_ = ledger_.reserve(memory::Tag::scratch, charged(guest_bytes));
      // Without it, the host attends for itself.
      if (guest_bytes > 0) guest_cache_ = device_.try_allocate(guest_bytes, GGML_BACKEND_BUFFER_USAGE_ANY);
    });
    capacity_ = cells;
  }

  void read_page(int layer, int page, backends::KvPage into) override {
    device_.guard([&] { stages_.cache_of_layer(layer).read_page(page, into); });
  }

  void write_page(int layer, int page, backends::KvPage from) override {
    device_.guard([&] { stages_.cache_of_layer(layer).write_page(page, from); });
  }

  void read_state(int layer, int slot, std::span<float> into) override {
    device_.guard([&] { stages_.states_of_layer(layer).read(slot, into); });
  }

  void write_state(int layer, int slot, std::span<const float> from) override {
    device_.guard([&] { stages_.states_of_layer(layer).write(slot, from); });
  }

  void run(std::size_t first, std::size_t end, const graph::Batch& batch, const backends::PageTable& pages,
           backends::HostData& host) override {
    const PassShape shape = shape_of(batch, pages);
    device_.log("run {} {} {}", first, end, shape.tokens);
    device_.guard([&] {
      const Prepared& prepared = prepare(model_.stages[first].first_node, model_.stages[end - 1].end_node, shape);
      send_inputs(batch, pages, shape, host);
      send(prepared.imports, shape, host);
      device_.compute(prepared.lowered.program);
      fetch(prepared.lowered.exports, shape, host);
    });
  }

  bool can_borrow(std::size_t node, const graph::Batch& batch) override {
    if (!room_) return false;
    const auto* attention = std::get_if<graph::Attention>(&model_.nodes[node].operation);
    if (attention != nullptr && !(guest_cache_ && cache_can_pass(*attention, footprint_, capacity_))) return false;
    const PassShape shape = {static_cast<int>(batch.tokens.size()), static_cast<int>(batch.output_rows.size()),
                             capacity_, footprint_.window_cells(capacity_)};
    return device_.guard([&] {
      return can_run(device_.handle(), model_, footprint_, lowering_, node, node + 1, shape,
                     footprint_.borrowed().matrix);
    });
  }

  void run_borrowed(std::size_t first, std::size_t end, const graph::Batch& batch, const backends::PageTable& pages,
                    backends::HostData& host) override {
    const PassShape shape = shape_of(batch, pages);
    device_.log("borrow {} {} {}", first, end, shape.tokens);
    device_.guard([&] {
      BorrowedOperands operands({device_, transfers_, *values_, *room_, guest_cache_.get(), capacity_}, model_,
                                footprint_, std::span(model_.nodes).subspan(first, end - first), {batch, pages, host});
      send_inputs(batch, pages, shape, host);
      send(lowering_.imports(first, end, shape), shape, host);
      const Lowered rest = lowering_.lower(first, end, shape, operands, values_->start(), inputs_->start());
      device_.compute(rest.program);
      fetch(rest.exports, shape, host);
    });
  }

 private:
  struct Prepared {
    std::vector<graph::ValueId> imports;
    Lowered lowered;
  };

  // A pass's programs, by their first and end nodes. CUDA replays one that is run again unchanged.
  struct Pass {
    PassShape shape;
    std::map<std::pair<std::size_t, std::size_t>, Prepared> runs;
  };

  Prepared lower(std::size_t first, std::size_t end, const PassShape& shape) {
    return {lowering_.imports(first, end, shape),
            lowering_.lower(first, end, shape, stages_, values_->start(), inputs_->start())};
  }

  const Prepared& prepare(std::size_t first, std::size_t end, const PassShape& shape) {
    constexpr std::size_t most_shapes = 8;  // the drafts of a speculating sequence have several lengths
    auto pass = std::ranges::find(recent_, shape, &Pass::shape);
    if (pass == recent_.end()) {
      if (recent_.size() == most_shapes) recent_.pop_back();
      pass = recent_.insert(recent_.end(), Pass{.shape = shape});
    }
    recent_.splice(recent_.begin(), recent_, pass);
    auto run = pass->runs.find({first, end});
    if (run == pass->runs.end()) run = pass->runs.emplace(std::pair(first, end), lower(first, end, shape)).first;
    return run->second;
  }

  std::span<float> rows_of(graph::ValueId id, const PassShape& shape, const backends::HostData& host) const {
    return {host.rows_of(id), static_cast<std::size_t>(model_[id].width) * shape.rows(model_[id])};
  }

  Place place_of(graph::ValueId id) const { return values_->start() + footprint_.values()[id].offset; }

  void send_inputs(const graph::Batch& batch, const backends::PageTable& pages, const PassShape& shape,
                   const backends::HostData& host) {
    SNUG_ASSERT(shape.cells <= capacity_ && shape.window_cells <= footprint_.window_cells(capacity_));
    if (!rope_divisors_) rope_divisors_ = rope_divisors(model_, context_, host);
    inputs_->send(batch, pages, *rope_divisors_, transfers_);
  }

  void send(std::span<const graph::ValueId> values, const PassShape& shape, const backends::HostData& host) {
    for (const graph::ValueId id : values) transfers_.send(place_of(id), std::as_bytes(rows_of(id, shape, host)));
    transfers_.finish_sending();
  }

  void fetch(std::span<const Export> exports, const PassShape& shape, const backends::HostData& host) {
    const Export* ranking = nullptr;  // a run's last node, at most, is a router
    for (const Export& value : exports) {
      std::span<float> to = rows_of(value.value, shape, host);
      if (value.stride != model_[value.value].width) {
        ranking = &value;
        ranked_.resize(static_cast<std::size_t>(value.stride) * shape.rows(model_[value.value]));
        to = ranked_;
      }
      transfers_.fetch(place_of(value.value), std::as_writable_bytes(to));
    }
    transfers_.finish_fetching();
    if (ranking == nullptr) return;
    const graph::Value& value = model_[ranking->value];
    for (std::size_t row = 0; row * ranking->stride < ranked_.size(); ++row) {
      std::memcpy(host.rows_of(ranking->value) + row * value.width, &ranked_[row * ranking->stride],
                  sizeof(float) * value.width);
    }
  }

  // A device that is only software has no pools to fill, and would take seconds.
  bool warms_up() const { return device_.faults().warm_up.value_or(device_.is_lavapipe() ? 0 : 1) != 0; }

  // Makes the driver grow its pools now, at load, and sees whether the rest of the plan still fits beside them.
  void warm_up(std::size_t index) {
    const graph::Stage& stage = model_.stages[index];
    const graph::BatchLimits limits = footprint_.shape().limits;
    const int window_cells = footprint_.window_cells(capacity_);
    for (const PassShape& shape : {PassShape{limits.tokens, limits.outputs, capacity_, window_cells},
                                   PassShape{1, 1, capacity_, window_cells}}) {
      const Prepared prepared = lower(stage.first_node, stage.end_node, shape);
      values_->fill(0);
      inputs_->send_blank(shape, transfers_);
      if (stage.kind == graph::StageKind::experts) send_any_experts(model_.nodes[stage.first_node].inputs[1], shape);
      transfers_.finish_sending();
      device_.compute(prepared.lowered.program);
      device_.wait();
    }
    if (LayerCache* cache = stages_.cache_of_stage(index)) cache->clear();
    device_.check_room(ledger_.unused());
  }

  // A token's experts must differ.
  void send_any_experts(graph::ValueId id, const PassShape& shape) {
    const int used = model_[id].width;
    std::vector<std::int32_t> experts(static_cast<std::size_t>(used) * shape.rows(model_[id]));
    for (int i = 0; i < std::ssize(experts); ++i) experts[i] = i % used;
    transfers_.send(place_of(id), std::as_bytes(std::span(experts)));
  }

  const graph::Graph& model_;
  std::span<const os::InputFile> files_;
  memory::Ledger& ledger_;
  int context_;
  Footprint footprint_;
  Lowering lowering_;
  Device device_;
  Transfers transfers_;
  HeldStages stages_;

  int capacity_ = 0;
  memory::Reservation scratch_;
  std::unique_ptr<Buffer> values_;
  std::unique_ptr<Buffer> room_;           // for borrowed weights
  memory::Reservation guest_reservation_;  // apart, since it is the spare while the caches are resized
  std::unique_ptr<Buffer> guest_cache_;
  std::optional<PassInputs> inputs_;

  std::list<Pass> recent_;  // the latest first
  std::optional<std::vector<float>> rope_divisors_;
  std::vector<float> ranked_;  // a router's order of all experts
  std::set<graph::StageKind> warm_kinds_;
};

}  // namespace

std::unique_ptr<backends::Accelerator> open(const graph::Graph& model, std::span<const os::InputFile> files,
                                            const Options& options, memory::Ledger& ledger) {
  return std::make_unique<Backend>(model, files, options, ledger);
}

}  // namespace snug::gpu
