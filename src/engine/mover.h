// Which device holds each stage. Stages move to the host as the cards' caches grow, and back when those have shrunk.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/backend.h"
#include "backends/gpu/cards.h"
#include "plan/plan.h"

namespace snug::engine {

using OpenCard = std::function<decltype(gpu::open)>;

// Whether each stage starts on the host, where it then stays.
std::vector<bool> host_stages(const graph::Graph& model, const plan::Plan& plan);

bool uses_cards(const graph::Graph& model, const plan::Plan& plan);

// After a DeviceError it can only be destroyed. After any other, each stage is whole on one device.
class Mover {
 public:
  // Opens the cards that have work. All arguments but the plan and `open` must outlive it.
  Mover(const graph::Graph& model, std::span<const os::InputFile> files, const plan::Plan& plan, const OpenCard& open,
        cpu::Backend& host, const memory::Ledger& host_ledger, backends::PageTable& pages);

  // An index into the plan's devices: 0 for the host.
  int device_of(std::size_t stage) const { return devices_[stage]; }
  backends::Accelerator& card(int device) const { return *cards_[device]->accelerator; }

  int capacity() const { return capacity_; }       // in cells
  void read_held(std::vector<Bytes>& held) const;  // by device; 0 for one that is no card

  // Reads the cards' weights, and reports how many of these bytes are done.
  Bytes bytes_to_load() const;
  void load(const std::function<void(Bytes)>& report);

  // Gives the cards room for the page ids below `end`. Throws Failure::memory if the host has none for what must move.
  void grow(int end);

  // Whether that would move a stage to the host.
  bool would_move(int end) const;

  // Shrinks the cards' caches if they are mostly empty, and brings back the stages that then fit. Pages may
  // get other ids.
  void settle();

 private:
  struct Card {
    Card(const graph::Graph& model, const plan::DevicePlan& part, const gpu::Shape& shape,
         const memory::Ledger& host_ledger);

    bool shares_host_memory;
    gpu::Footprint footprint;
    memory::Ledger ledger;
    std::unique_ptr<backends::Accelerator> accelerator;
    int capacity = 0;  // lags behind the others' while it has no work
  };

  bool outgrown(std::size_t stage, int capacity) const;
  Bytes stage_bytes(std::size_t stage) const;
  Bytes growth_bytes(int device, int capacity) const;
  void need_room(const Card& card, Bytes size);
  void set_capacity(int device, int capacity);
  void pack_pages(backends::Pool pool);
  void move_to_host(std::size_t stage);
  void move_to_card(std::size_t stage);
  void assign(std::size_t stage, int device);

  const graph::Graph* model_;
  cpu::Backend* host_;
  backends::PageTable* pages_;
  Bytes cushion_;
  int borrower_;  // the card that also runs the host's stages, or 0
  int most_cells_;
  int capacity_;
  std::vector<plan::StagePlace> places_;
  std::vector<int> devices_;                  // by stage
  std::vector<std::unique_ptr<Card>> cards_;  // by device; null for one that is no card, or has no work
};

}  // namespace snug::engine
