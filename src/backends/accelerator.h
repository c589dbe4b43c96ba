// What the engine asks of a card. Values cross from one device to another through the host's scratch buffer.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "backends/page_table.h"
#include "base/error.h"
#include "graph/batch.h"
#include "graph/graph.h"

namespace snug::backends {

// A card refused memory, even in small pieces, or was lost. The worker cannot go on.
class DeviceError : public Error {
 public:
  DeviceError(std::string device, Bytes held, const std::string& message)
      : Error(Failure::memory, message), device_(std::move(device)), held_(held) {}

  const std::string& device() const { return device_; }  // its id
  Bytes held() const { return held_; }                   // in our own buffers, when it failed

 private:
  std::string device_;
  Bytes held_;
};

enum class KvPart { keys, values };

// The host's side of a pass.
class HostData {
 public:
  virtual ~HostData() = default;

  // Where a value's rows lie, one after the other.
  virtual float* rows_of(graph::ValueId value) const = 0;

  // Of weights that the host holds: the same rows of each of these experts, which ascend, as they lie in the file;
  // and a vector as floats.
  virtual void copy_rows(graph::WeightId matrix, std::span<const int> experts, int first_row, int rows,
                         std::byte* to) = 0;
  virtual std::span<const float> vector(graph::WeightId weight) const = 0;

  // Of a layer whose cache the host holds. A page is copied as a row of all KV heads for each cell, in the cache's
  // type.
  virtual void copy_pages(int layer, KvPart part, std::span<const int> pages, std::byte* to) const = 0;
  virtual void store_in_cache(const graph::Node& attention, const graph::Batch& batch, const PageTable& pages) = 0;
};

// One layer's keys and values for a page: `page_tokens` rows of all KV heads each.
struct KvPage {
  std::span<float> keys;
  std::span<float> values;
};

// Not thread-safe. Every function may throw DeviceError.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // Reads a stage's weights from the files, through `buffer`, and makes its layer's cache if it attends.
  // `buffer` is page-aligned and holds at least `least_buffer_bytes`.
  static constexpr Bytes least_buffer_bytes = 4 * MiB;
  virtual void take(std::size_t stage, std::span<std::byte> buffer) = 0;
  virtual void drop(std::size_t stage) = 0;

  // Grows or shrinks the caches of all its stages, a layer at a time, and keeps the cells that remain.
  // It is called once before the first `take`.
  virtual void set_capacity(int cells) = 0;

  virtual void read_page(int layer, int page, KvPage into) = 0;
  virtual void write_page(int layer, int page, KvPage from) = 0;

  // A recurrent layer has all its slots from the start. graph::StateShape says how the numbers lie.
  virtual void read_state(int layer, int slot, std::span<float> into) = 0;
  virtual void write_state(int layer, int slot, std::span<const float> from) = 0;

  // Runs the stages [first, end), all of which it has taken. Reads what they need of earlier stages from the host, and
  // leaves there what later ones need, or the pass's results.
  virtual void run(std::size_t first, std::size_t end, const graph::Batch& batch, const PageTable& pages,
                   HostData& host) = 0;

  // Runs the host's nodes [first, end), sending their weights and their layers' caches through the card. It can borrow
  // each of them, and only the last may be a router.
  virtual bool can_borrow(std::size_t node, const graph::Batch& batch) = 0;
  virtual void run_borrowed(std::size_t first, std::size_t end, const graph::Batch& batch, const PageTable& pages,
                            HostData& host) = 0;
};

}  // namespace snug::backends
