#include "engine/mover.h"

#include <algorithm>

#include "graph/attention.h"
#include "plan/needs.h"

namespace snug::engine {
namespace {

int capacity_for_pages(int pages, int most_cells) {
  return gpu::capacity_for(std::min(std::max(pages, 1) * backends::page_tokens, most_cells), most_cells);
}

std::vector<plan::StagePlace> first_places(const graph::Graph& model, const plan::Plan& plan) {
  std::vector<plan::StagePlace> places = plan.stages;
  places.resize(model.stages.size());
  for (plan::StagePlace& place : places) {
    if (place.until_capacity < capacity_for_pages(0, plan.kv_tokens)) place = {};
  }
  return places;
}

// That of the stage's keys and values, if it has any.
std::optional<backends::Pool> pool_of(const graph::Graph& model, std::size_t stage) {
  const graph::Attention* attention = graph::attention_of(model, model.stages[stage]);
  return attention == nullptr ? std::nullopt : std::optional(backends::pool_for(attention->window));
}

template <class Visit>
void for_each_page(const backends::Pages& pages, const Visit& visit) {
  for (int page = 0; page < pages.end(); ++page) {
    if (pages.in_use(page)) visit(page);
  }
}

template <class Visit>
void for_each_slot(const backends::StateTable& states, const Visit& visit) {
  for (int slot = 0; slot < states.slots(); ++slot) {
    if (states.in_use(slot)) visit(slot);
  }
}

}  // namespace

std::vector<bool> host_stages(const graph::Graph& model, const plan::Plan& plan) {
  std::vector<bool> hosted;
  for (const plan::StagePlace& place : first_places(model, plan)) hosted.push_back(place.device == 0);
  return hosted;
}

bool uses_cards(const graph::Graph& model, const plan::Plan& plan) {
  return plan.borrowing.device != 0 || std::ranges::count(host_stages(model, plan), false) > 0;
}

Mover::Card::Card(const graph::Graph& model, const plan::DevicePlan& part, const gpu::Shape& shape,
                  const memory::Ledger& host_ledger)
    : shares_host_memory(part.shares_host_memory),
      footprint(model, part.traits, shape),
      ledger(part.peak,
             [this, &host_ledger] { return shares_host_memory ? host_ledger.room() : memory::Room{~Bytes{0}}; }) {}

Mover::Mover(const graph::Graph& model, std::span<const os::InputFile> files, const plan::Plan& plan,
             const OpenCard& open, cpu::Backend& host, const memory::Ledger& host_ledger, backends::PageTable& pages)
    : model_(&model),
      host_(&host),
      pages_(&pages),
      cushion_(plan.cushion),
      borrower_(plan.borrowing.device),
      most_cells_(plan.kv_tokens),
      capacity_(capacity_for_pages(0, most_cells_)),
      places_(first_places(model, plan)),
      devices_(places_.size()),
      cards_(plan.devices.size()) {
  for (int device = 1; device < std::ssize(cards_); ++device) {
    if (device != borrower_ && std::ranges::count(places_, device, &plan::StagePlace::device) == 0) continue;
    const plan::DevicePlan& part = plan.devices[device];
    const gpu::Shape shape = plan::card_shape(plan, device);
    Card& card = *(cards_[device] = std::make_unique<Card>(model, part, shape, host_ledger));
    need_room(card, card.footprint.scratch_bytes(capacity_));
    card.accelerator = open(model, files, {part.id, part.traits, shape, plan::rope_context(plan)}, card.ledger);
    card.accelerator->set_capacity(capacity_);
    card.capacity = capacity_;
  }
}

void Mover::read_held(std::vector<Bytes>& held) const {
  held.clear();
  for (const std::unique_ptr<Card>& card : cards_) held.push_back(card ? card->ledger.used() : 0);
}

Bytes Mover::bytes_to_load() const {
  Bytes size = 0;
  for (std::size_t stage = 0; stage < places_.size(); ++stage) {
    if (const int device = places_[stage].device; device != 0) size += cards_[device]->footprint.weight_bytes(stage);
  }
  return size;
}

void Mover::load(const std::function<void(Bytes)>& report) {
  Bytes done = 0;
  for (std::size_t stage = 0; stage < places_.size(); ++stage) {
    const int device = places_[stage].device;
    if (device == 0) continue;
    report(done);
    need_room(*cards_[device], stage_bytes(stage));
    card(device).take(stage, host_->scratch());
    devices_[stage] = device;
    done += cards_[device]->footprint.weight_bytes(stage);
  }
}

bool Mover::outgrown(std::size_t stage, int capacity) const {
  return devices_[stage] != 0 && places_[stage].until_capacity < capacity;
}

bool Mover::would_move(int end) const {
  const int capacity = capacity_for_pages(end, most_cells_);
  for (std::size_t stage = 0; stage < places_.size(); ++stage) {
    if (outgrown(stage, capacity)) return true;
  }
  return false;
}

void Mover::grow(int end) {
  const int capacity = capacity_for_pages(end, most_cells_);
  if (capacity <= capacity_) return;
  for (std::size_t stage = 0; stage < places_.size(); ++stage) {
    if (outgrown(stage, capacity)) move_to_host(stage);
  }
  for (int device = 1; device < std::ssize(cards_); ++device) {
    if (device == borrower_ || std::ranges::count(devices_, device) > 0) set_capacity(device, capacity);
  }
  capacity_ = capacity;
}

void Mover::settle() {
  // With room to double, a conversation that wavers about a step moves nothing to and fro.
  const int roomy = capacity_for_pages(2 * pages_->in_use(), most_cells_);
  if (roomy < capacity_) {
    for (const backends::Pool pool : backends::pools) pack_pages(pool);
  }
  capacity_ = std::min(capacity_, roomy);
  for (int device = 1; device < std::ssize(cards_); ++device) {
    if (cards_[device] && cards_[device]->capacity > roomy) set_capacity(device, capacity_);
  }
  for (std::size_t stage = 0; stage < places_.size(); ++stage) {
    const auto [device, until_capacity] = places_[stage];
    if (device == devices_[stage] || until_capacity < roomy) continue;
    // Weights that were given up to make this room would only be read again.
    const Bytes room = cards_[device]->ledger.room().bytes;
    if (room < stage_bytes(stage) + growth_bytes(device, capacity_) + cushion_ + memory::Ledger::headroom) continue;
    move_to_card(stage);
  }
}

Bytes Mover::stage_bytes(std::size_t stage) const {
  const gpu::Footprint& footprint = cards_[places_[stage].device]->footprint;
  return footprint.weight_bytes(stage) + footprint.kv_bytes(stage, capacity_);
}

// At least what a card takes on top of what it has, on its way to this capacity.
Bytes Mover::growth_bytes(int device, int capacity) const {
  const Card& card = *cards_[device];
  if (capacity <= card.capacity) return 0;
  const auto bytes_at = [&](int cells) {
    Bytes size = card.footprint.scratch_bytes(cells);
    for (std::size_t stage = 0; stage < devices_.size(); ++stage) {
      if (devices_[stage] == device) size += card.footprint.kv_bytes(stage, cells);
    }
    return size;
  };
  return bytes_at(capacity) - bytes_at(card.capacity) + card.footprint.spare_kv_bytes(capacity);
}

// A driver grants shared memory that the machine does not have, and then something is killed.
void Mover::need_room(const Card& card, Bytes size) {
  if (!card.shares_host_memory || size == 0) return;
  size += memory::Ledger::headroom;
  memory::Room room = card.ledger.room();
  if (room.bytes >= size) return;
  host_->pager().give_up(size + 2 * memory::Ledger::headroom - room.bytes);
  room = card.ledger.room();
  if (room.bytes >= size) return;
  fail(Failure::memory,
       "no room for a card that shares the host's memory: {} is needed, and only {} is free now, limited by {}",
       format_bytes(size), format_bytes(room.bytes), room.limited_by);
}

void Mover::set_capacity(int device, int capacity) {
  Card& card = *cards_[device];
  if (card.capacity == capacity) return;
  need_room(card, growth_bytes(device, capacity));
  card.accelerator->set_capacity(capacity);
  card.capacity = capacity;
}

// Otherwise one page that was taken late, such as a system prompt's, would keep the cards' caches large for good.
void Mover::pack_pages(backends::Pool pool) {
  backends::Pages& pages = pages_->of(pool);
  while (pages.end() > pages.in_use()) {
    const backends::Pages::Move move = pages.lower_last_page();
    host_->kv().lower_page(move, pool);
    for (std::size_t stage = 0; stage < devices_.size(); ++stage) {
      if (devices_[stage] == 0 || pool_of(*model_, stage) != pool) continue;
      const int layer = model_->stages[stage].layer;
      const backends::KvPage numbers = host_->kv().page_in(host_->scratch(), layer);
      card(devices_[stage]).read_page(layer, move.from, numbers);
      card(devices_[stage]).write_page(layer, move.to, numbers);
    }
  }
}

void Mover::move_to_host(std::size_t stage) {
  backends::Accelerator& from = card(devices_[stage]);
  if (const std::optional<backends::Pool> pool = pool_of(*model_, stage)) {
    const int layer = model_->stages[stage].layer;
    host_->kv().add_layer(layer);
    const backends::KvPage numbers = host_->kv().page_in(host_->scratch(), layer);
    for_each_page(pages_->of(*pool), [&](int page) {
      from.read_page(layer, page, numbers);
      host_->kv().write_page(layer, page, numbers);
    });
  }
  if (graph::is_recurrent(*model_, model_->stages[stage])) {
    const int layer = model_->stages[stage].layer;
    host_->states().add_layer(layer);
    const std::span<float> numbers = host_->states().state_in(host_->scratch(), layer);
    for_each_slot(pages_->states, [&](int slot) {
      from.read_state(layer, slot, numbers);
      host_->states().write(layer, slot, numbers);
    });
  }
  from.drop(stage);
  assign(stage, 0);
}

void Mover::move_to_card(std::size_t stage) {
  const int device = places_[stage].device;
  set_capacity(device, capacity_);
  card(device).take(stage, host_->scratch());
  if (const std::optional<backends::Pool> pool = pool_of(*model_, stage)) {
    const int layer = model_->stages[stage].layer;
    const backends::KvPage numbers = host_->kv().page_in(host_->scratch(), layer);
    for_each_page(pages_->of(*pool), [&](int page) {
      host_->kv().read_page(layer, page, numbers);
      card(device).write_page(layer, page, numbers);
    });
    host_->kv().drop_layer(layer);
  }
  if (graph::is_recurrent(*model_, model_->stages[stage])) {
    const int layer = model_->stages[stage].layer;
    const std::span<float> numbers = host_->states().state_in(host_->scratch(), layer);
    for_each_slot(pages_->states, [&](int slot) {
      host_->states().read(layer, slot, numbers);
      card(device).write_state(layer, slot, numbers);
    });
    host_->states().drop_layer(layer);
  }
  assign(stage, device);
}

void Mover::assign(std::size_t stage, int device) {
  devices_[stage] = device;
  std::vector<bool> hosted(devices_.size());
  for (std::size_t each = 0; each < hosted.size(); ++each) hosted[each] = devices_[each] == 0;
  host_->pager().host(hosted);
}

}  // namespace snug::engine
