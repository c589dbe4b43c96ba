#include "scheduler/this_machine.h"

#include <algorithm>
#include <cmath>

#include "os/memory.h"
#include "os/processor.h"
#include "plan/budget.h"
#include "scheduler/bandwidth.h"
#include "scheduler/cards.h"
#include "scheduler/disk_speed.h"
#include "scheduler/integer_peak.h"
#include "scheduler/remembered.h"
#include "scheduler/survey.h"

namespace snug::scheduler {
namespace {

using Outcome = std::variant<plan::Plan, plan::Refusal>;

double memory_bandwidth(int cores, Bytes room) {
  constexpr Bytes full_size = 8 * MiB;  // less than any plan allows for the worker, which has not started yet
  const Record record("bandwidth", std::to_string(cores));
  if (const auto known = record.recall_speeds(1)) return known->front();
  const Bytes size = std::clamp(room / 4, 256 * KiB, full_size);
  const double speed = std::round(measure_memory_bandwidth(cores, size));
  return size == full_size ? record.remember_speeds({speed}).front() : speed;
}

// One thread gets a whole core for a moment even on a busy machine, whose reading would otherwise be kept.
double core_peak() {
  const Record record("peak", "");
  if (const auto known = record.recall_speeds(1)) return known->front();
  return record.remember_speeds({std::round(measure_integer_peak(1))}).front();
}

plan::Host read_host() {
  const os::HostMemory memory = os::read_host_memory();
  const int cores = os::usable_cores();
  return {.memory = memory.total,
          .available = std::min(memory.total, memory.available + os::anonymous_resident_bytes()),
          .swap = memory.swap,
          .limited_by = memory.limited_by,
          .bytes_per_second = memory_bandwidth(cores, memory.available),
          .cores = cores,
          .multiply_adds_per_second = core_peak() * cores,
          .spare_commit = memory.spare_commit};
}

// Where a driver has no room, the system would kill the probe or a neighbour, for cards that no plan could use.
bool worth_probing(const plan::Host& host, const plan::Wishes& wishes) {
  if (!gpu::may_have_cards() || wishes.gpu_layers == 0) return false;
  return wishes.devices ? !wishes.devices->empty() : host.available >= gpu::Traits().host_allowance;
}

bool may_page(const Outcome& outcome) {
  const auto* plan = std::get_if<plan::Plan>(&outcome);
  return plan == nullptr || plan->pages;
}

// Finds out what the planner's choices turn out to depend on, and asks it again.
class Planner {
 public:
  Planner(const graph::Graph& model, const ModelFiles& files, const plan::Wishes& wishes, const Ceilings& ceilings,
          const Warn& warn, const Sharing& sharing)
      : model_(model), files_(files), wishes_(wishes), host_(read_host()), cards_(warn) {
    host_.available = sharing.available.value_or(host_.available);
    if (worth_probing(host_, wishes)) gpus_ = cards_.read(files, wishes, ceilings);
    for (plan::Gpu& card : gpus_) {
      const auto found = sharing.free_on_cards.find(card.id);
      if (found != sharing.free_on_cards.end()) card.free = std::max(card.free, found->second);
    }
    disk_speed_ = remembered_disk_speed(largest_part(files));
    if (wishes.hosts.any() && model.causal)
      peers_ = sharing.peers ? sharing.peers : survey_hosts(host_, files, wishes, ceilings);
  }

  const plan::Host& host() const { return host_; }

  // Each round but the last measures the disk, or rules out a stage or a card.
  Planned plan_on(const plan::Host& host) {
    for (;;) {
      // What needs no disk when that is as fast as memory needs none at all.
      plan::Machine machine{host, {disk_speed_.value_or(host.bytes_per_second)}, gpus_, peers_};
      Outcome outcome = plan::make_plan(model_, machine, wishes_);
      if (!disk_speed_ && may_page(outcome)) {
        const Bytes room = std::min(host.available, wishes_.memory.value_or(host.available));
        disk_speed_ = measure_disk_speed(largest_part(files_), room);
        continue;
      }
      const auto* plan = std::get_if<plan::Plan>(&outcome);
      if (plan != nullptr && cards_.check(*plan, files_, gpus_)) continue;
      machine.disk.bytes_per_second = disk_speed_.value_or(0);
      return {std::move(machine), std::move(outcome)};
    }
  }

 private:
  const graph::Graph& model_;
  const ModelFiles& files_;
  const plan::Wishes& wishes_;
  plan::Host host_;
  Cards cards_;
  std::vector<plan::Gpu> gpus_;
  std::optional<double> disk_speed_;
  std::shared_ptr<const plan::Peers> peers_;
};

}  // namespace

plan::Machine read_machine(const std::filesystem::path& folder, const Warn& warn, const plan::Wishes& wishes) {
  plan::Machine machine{.host = read_host()};
  if (worth_probing(machine.host, wishes)) machine.gpus = Cards(warn).read({}, {}, {});
  std::erase_if(machine.gpus, [](const plan::Gpu& card) { return card.bytes_per_second == 0; });
  if (!folder.empty()) machine.disk.bytes_per_second = disk_speed_under(folder, machine.host.available);
  return machine;
}

plan::Wishes Sharing::for_a_model(plan::Wishes wishes) const {
  if (wishes.memory) wishes.memory = left_of(*wishes.memory, server_bytes);
  wishes.for_server = server_bytes;
  return wishes;
}

Planned plan_for_this_machine(const graph::Graph& model, const ModelFiles& files, const plan::Wishes& wishes,
                              const Ceilings& ceilings, const Warn& warn, const Sharing& sharing) {
  Planner planner(model, files, wishes, ceilings, warn, sharing);
  const plan::Host& host = planner.host();
  const std::optional<Bytes> ceiling = host_ceiling(files, ceilings);
  if (!ceiling || *ceiling >= plan::budget_under(host.available)) return planner.plan_on(host);

  const plan::Host lowered = under_ceiling(host, *ceiling);
  Planned planned = planner.plan_on(lowered);
  if (std::holds_alternative<plan::Plan>(planned.outcome)) return planned;

  // The context does not fit under the ceiling, but may never fill. The weights, at least, can be kept under it.
  planned = planner.plan_on(host);
  auto* plan = std::get_if<plan::Plan>(&planned.outcome);
  if (plan != nullptr && ceilings.host) plan->cushion += host.available - lowered.available;
  return planned;
}

}  // namespace snug::scheduler
