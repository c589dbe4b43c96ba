// A card for tests. It computes with the CPU's kernels, so its logits are the host's to the bit, but in memory of its
// own, and it holds its user to the rules of Accelerator.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "backends/cpu/backend.h"
#include "backends/gpu/cards.h"
#include "graph/attention.h"

namespace snug::engine::test {

// What all fake cards of a test have done, and are to do.
struct CardLog {
  int calls = 0;
  int failing_call = -1;
  int takes = 0;
  int drops = 0;
  bool can_borrow = true;
  std::vector<std::pair<std::size_t, std::size_t>> runs;
  std::vector<std::pair<std::size_t, std::size_t>> borrowed;
  std::map<std::string, const memory::Ledger*> ledgers;  // of those that are open
};

class FakeCard final : public backends::Accelerator {
 public:
  FakeCard(const graph::Graph& model, std::span<const os::InputFile> files, const gpu::Options& options,
           memory::Ledger& ledger, CardLog& log)
      : model_(model),
        files_(files),
        options_(options),
        ledger_(ledger),
        log_(log),
        footprint_(model, options.traits, options.shape),
        backend_(
            model, files,
            {{options.shape.limits, options.shape.kv_type}, std::vector<bool>(model.stages.size()), options.context},
            pool_, own_memory_) {
    backend_.pager().host(std::vector<bool>(model.stages.size(), true));
    backend_.pager().fill(GiB, {});
    for (int slot = 0; slot < backends::state_slots(options.shape.sequences); ++slot) backend_.states().add_slot(slot);
    log_.ledgers[options.id] = &ledger;
  }
  ~FakeCard() override { log_.ledgers.erase(options_.id); }

  void take(std::size_t stage, std::span<std::byte> buffer) override {
    count_call();
    ASSERT_TRUE(capacity_ > 0 && stage > 0 && !stages_.contains(stage));
    ASSERT_GE(buffer.size(), least_buffer_bytes);
    std::memset(buffer.data(), 0xff, 256 * KiB);
    stages_[stage] = {reserve(footprint_.weight_bytes(stage)), reserve(footprint_.kv_bytes(stage, capacity_))};
    if (attends(stage)) backend_.kv().add_layer(model_.stages[stage].layer);
    if (graph::is_recurrent(model_, model_.stages[stage])) backend_.states().add_layer(model_.stages[stage].layer);
    ++log_.takes;
  }

  void drop(std::size_t stage) override {
    count_call();
    ASSERT_EQ(stages_.erase(stage), 1);
    if (attends(stage)) backend_.kv().drop_layer(model_.stages[stage].layer);
    if (graph::is_recurrent(model_, model_.stages[stage])) backend_.states().drop_layer(model_.stages[stage].layer);
    ++log_.drops;
  }

  void set_capacity(int cells) override {
    count_call();
    backends::PageTable all(1);
    all.resize(0, cells / backends::page_tokens);
    all.window.resize(0, footprint_.window_cells(cells) / backends::page_tokens);
    backend_.kv().follow(all);
    capacity_ = cells;
    scratch_ = {};
    scratch_ = reserve(footprint_.scratch_bytes(cells));
    for (auto& [stage, held] : stages_) {
      held.kv = {};
      held.kv = reserve(footprint_.kv_bytes(stage, cells));
    }
  }

  void read_page(int layer, int page, backends::KvPage into) override {
    count_call();
    ASSERT_LT(page * backends::page_tokens, capacity_);
    backend_.kv().read_page(layer, page, into);
  }

  void write_page(int layer, int page, backends::KvPage from) override {
    count_call();
    ASSERT_LT(page * backends::page_tokens, capacity_);
    backend_.kv().write_page(layer, page, from);
  }

  void read_state(int layer, int slot, std::span<float> into) override {
    count_call();
    backend_.states().read(layer, slot, into);
  }

  void write_state(int layer, int slot, std::span<const float> from) override {
    count_call();
    backend_.states().write(layer, slot, from);
  }

  void run(std::size_t first, std::size_t end, const graph::Batch& batch, const backends::PageTable& pages,
           backends::HostData& host) override {
    count_call();
    ASSERT_LE(pages.end() * backends::page_tokens, capacity_);
    ASSERT_LE(pages.window.end() * backends::page_tokens, footprint_.window_cells(capacity_));
    for (std::size_t stage = first; stage < end; ++stage) ASSERT_TRUE(stages_.contains(stage));
    log_.runs.emplace_back(first, end);
    run_nodes(model_.stages[first].first_node, model_.stages[end - 1].end_node, batch, pages, host);
  }

  bool can_borrow(std::size_t /*node*/, const graph::Batch& /*batch*/) override { return log_.can_borrow; }

  void run_borrowed(std::size_t first, std::size_t end, const graph::Batch& batch, const backends::PageTable& pages,
                    backends::HostData& host) override {
    count_call();
    ASSERT_TRUE(options_.shape.borrows && log_.can_borrow);
    ASSERT_LE(pages.end() * backends::page_tokens, capacity_);
    log_.borrowed.emplace_back(first, end);
    for (std::size_t index = first; index < end; ++index) {
      const graph::Node& node = model_.nodes[index];
      EXPECT_TRUE(index + 1 == end || !std::holds_alternative<graph::Route>(node.operation));
      for (const cpu::Sheet& sheet : backend_.pager().slices().of_node(index)) {
        expect_the_files_rows(sheet.gate.value_or(sheet.matrix), host);
      }
      const auto* attention = std::get_if<graph::Attention>(&node.operation);
      if (attention != nullptr) {
        copy_cache(*attention, node.layer, pages, host);
        host.store_in_cache(node, batch, pages);
      }
      run_nodes(index, index + 1, batch, pages, host);
      if (attention != nullptr) backend_.kv().drop_layer(node.layer);
    }
  }

 private:
  struct Held {
    memory::Reservation weights;
    memory::Reservation kv;
  };

  void count_call() {
    if (log_.calls++ == log_.failing_call) throw backends::DeviceError(options_.id, ledger_.used(), "the card is lost");
  }

  memory::Reservation reserve(Bytes size) { return ledger_.reserve(memory::Tag::scratch, size); }
  bool attends(std::size_t stage) const { return graph::attention_of(model_, model_.stages[stage]) != nullptr; }

  void expect_the_files_rows(graph::WeightId id, backends::HostData& host) const {
    const graph::Weight& weight = model_[id];
    const int last = static_cast<int>(weight.experts.size()) - 1;
    const std::vector<int> experts = last == 0 ? std::vector{0} : std::vector{1, last};
    const int first_row = weight.rows / 3;
    std::vector<std::byte> read(weight.row_bytes() * (weight.rows - first_row));
    std::vector<std::byte> copied(read.size() * experts.size());
    host.copy_rows(id, experts, first_row, weight.rows - first_row, copied.data());
    for (std::size_t i = 0; i < experts.size(); ++i) {
      const graph::Location& location = weight.experts[experts[i]];
      files_[location.part].read(location.offset + weight.row_bytes() * first_row, read);
      EXPECT_EQ(std::memcmp(&copied[read.size() * i], read.data(), read.size()), 0) << weight.name;
    }
  }

  void copy_cache(const graph::Attention& attention, int layer, const backends::PageTable& pages,
                  const backends::HostData& host) {
    const backends::Pages& pool = pages.of(backends::pool_for(attention.window));
    backend_.kv().add_layer(layer);
    const backends::KvPage numbers = backend_.kv().page_in(backend_.scratch(), layer);
    for (int page = 0; page < pool.end(); ++page) {
      if (!pool.in_use(page)) continue;
      for (const auto& [part, to] :
           {std::pair(cpu::KvPart::keys, numbers.keys), {cpu::KvPart::values, numbers.values}}) {
        std::vector<std::byte> rows(gguf::byte_size(options_.shape.kv_type, to.size()));
        host.copy_pages(layer, part, {&page, 1}, rows.data());
        gguf::dequantize(options_.shape.kv_type, rows.data(), to);
      }
      backend_.kv().write_page(layer, page, numbers);
    }
  }

  // Only the values that cross the range's edges are copied.
  void run_nodes(std::size_t first, std::size_t end, const graph::Batch& batch, const backends::PageTable& pages,
                 backends::HostData& host) {
    const auto copy = [&](std::size_t makers, std::size_t edge, std::size_t users_end, const backends::HostData& from,
                          const backends::HostData& to) {
      std::vector<bool> used(model_.values.size());
      for (const graph::ValueId id : {model_.logits, model_.pooled}) used[static_cast<std::size_t>(id)] = true;
      for (std::size_t node = edge; node < users_end; ++node) {
        for (const graph::ValueId id : model_.nodes[node].inputs) used[static_cast<std::size_t>(id)] = true;
      }
      for (std::size_t node = makers; node < edge; ++node) {
        for (const graph::ValueId id : model_.nodes[node].outputs) {
          if (!used[static_cast<std::size_t>(id)]) continue;
          const auto rows = model_[id].rows == graph::Rows::tokens ? batch.tokens.size() : batch.output_rows.size();
          std::memcpy(to.rows_of(id), from.rows_of(id), sizeof(float) * model_[id].width * rows);
        }
      }
    };
    std::memset(backend_.scratch().data(), 0xff, backend_.scratch().size());
    copy(0, first, end, host, backend_);
    for (std::size_t node = first; node < end; ++node) backend_.run(node, batch, pages);
    copy(first, end, model_.nodes.size(), backend_, host);
  }

  const graph::Graph& model_;
  std::span<const os::InputFile> files_;
  gpu::Options options_;
  memory::Ledger& ledger_;
  CardLog& log_;
  gpu::Footprint footprint_;
  int capacity_ = 0;
  memory::Reservation scratch_;
  std::map<std::size_t, Held> stages_;

  memory::Ledger own_memory_{GiB, [] { return memory::Room{GiB}; }};
  cpu::ThreadPool pool_{1};
  cpu::Backend backend_;
};

}  // namespace snug::engine::test
