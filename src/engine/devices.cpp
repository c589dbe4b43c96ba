#include "engine/devices.h"

#include "plan/needs.h"

namespace snug::engine {
namespace {

// A pause that an answer hardly shows.
constexpr Bytes most_taken_back_at_once = 256 * MiB;

cpu::BackendOptions host_options(const plan::Plan& plan) {
  return {.shape = {.limits = plan::batch_limits(plan), .kv_type = plan.kv_type},
          .sequences = plan.parallel,
          .context = plan.context,
          .ring_slots = plan.ring_slots};
}

}  // namespace

Devices::Devices(const graph::Graph& model, std::span<const os::InputFile> files, const plan::Plan& plan,
                 cpu::ThreadPool& pool, memory::Ledger& ledger)
    : model_(&model), ledger_(&ledger), cushion_{plan.cushion}, host_(model, files, host_options(plan), pool, ledger) {
  host_.pager().host(std::vector<bool>(model.stages.size(), true));
}

Devices::~Devices() {
  if (watch_) ledger_->set_reclaimer(nullptr);
}

void Devices::load(const Progress& progress) { host_.pager().fill(~Bytes{0}, cushion_, progress); }

void Devices::become_elastic() {
  watch_.emplace(*ledger_, cushion_, [this](Bytes size) { host_.pager().ask_back(size); });
  ledger_->set_reclaimer([this](Bytes size) { host_.pager().give_up(size); });
}

bool Devices::tend() {
  if (watch_ && !watch_->calm()) return true;
  host_.pager().fill(most_taken_back_at_once, cushion_);
  return false;
}

void Devices::run(const graph::Batch& batch) {
  for (const graph::Stage& stage : model_->stages) host_.run(stage, batch);
}

}  // namespace snug::engine
