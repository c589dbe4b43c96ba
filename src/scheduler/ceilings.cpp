#include "scheduler/ceilings.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "os/memory.h"
#include "plan/budget.h"
#include "scheduler/remembered.h"

namespace snug::scheduler {
namespace {

Record record_for(const ModelFiles& model, std::string device) {
  for (const os::FileVersion& part : model.versions) device += fmt::format(" {} {}", part.number, part.size);
  return {"ceiling", device};
}

Record record_for(const ModelFiles& model, const plan::Gpu& card) {
  return record_for(model, fmt::format("{} {} {}", card.id, card.name, card.memory));
}

// A kill in a small container says nothing about a run outside it.
Record host_record(const ModelFiles& model) {
  const os::HostMemory memory = os::read_host_memory();
  return record_for(model, fmt::format("{} {}", memory.total, memory.limited_by));
}

std::optional<Bytes> lower_of(const Record& record, std::optional<Bytes> bytes) {
  const auto remembered = record.recall(1);
  return remembered ? std::min(remembered->front(), bytes.value_or(~Bytes{0})) : bytes;
}

}  // namespace

void remember_ceiling(const ModelFiles& model, const plan::Gpu& card, Ceiling ceiling) {
  record_for(model, card).remember(std::array{ceiling.bytes}, ceiling.lifetime);
}

void remember_host_ceiling(const ModelFiles& model, Ceiling ceiling) {
  host_record(model).remember(std::array{ceiling.bytes}, ceiling.lifetime);
}

std::optional<Bytes> ceiling_of(const ModelFiles& model, const plan::Gpu& card, const Ceilings& ceilings) {
  const auto found = ceilings.cards.find(card.id);
  return lower_of(record_for(model, card),
                  found == ceilings.cards.end() ? std::nullopt : std::optional(found->second.bytes));
}

std::optional<Bytes> host_ceiling(const ModelFiles& model, const Ceilings& ceilings) {
  return lower_of(host_record(model), ceilings.host ? std::optional(ceilings.host->bytes) : std::nullopt);
}

plan::Host under_ceiling(plan::Host host, Bytes ceiling) {
  host.available = std::min(host.available, plan::limit_covering(ceiling));
  host.limited_by = "a recent failure for lack of memory";
  return host;
}

}  // namespace snug::scheduler
