// What the planner's tests share: models, machines, and a check that adds a plan up again from the footprints.
#pragma once

#include <gmock/gmock.h>

#include "backends/cpu/footprint.h"
#include "backends/page_table.h"
#include "models/models.h"
#include "models/test_model.h"
#include "plan/needs.h"
#include "plan/plan.h"

namespace snug::plan::test {

// Llama 3.1 8B in Q8_0, whose cache takes 128 KiB a token.
inline const graph::Graph& eight_billion() {
  static const graph::Graph model =
      models::build_graph(models::test::make_header({32, 4096, 14336, 32, 8, 128256, 131072}));
  return model;
}

// The same, with a window of 1024 tokens in five layers of six, as Gemma 3 has.
inline const graph::Graph& windowed() {
  static const graph::Graph model = [] {
    graph::Graph made = eight_billion();
    for (int layer = 0; layer < made.layers; ++layer) {
      if (layer % 6 != 5) models::test::give_window(made, 1024, {layer});
    }
    return made;
  }();
  return model;
}

// 13 GiB, of which a token reads a tenth.
inline const graph::Graph& mixture() {
  static const graph::Graph model =
      models::build_graph(models::test::make_header({16, 2048, 4096, 16, 4, 32000, 32768, 32}));
  return model;
}

inline Gpu card(Bytes free, double bytes_per_second) { return {"a card", free, free, bytes_per_second}; }

inline Machine with(Bytes available, std::vector<Gpu> gpus = {}) {
  return {.host = {64 * GiB, available, 64 * GiB, "the container", 40e9, 8}, .disk = {2e9}, .gpus = std::move(gpus)};
}

inline Bytes on_disk(const Plan& plan) {
  return plan.devices.back().kind == DeviceKind::disk ? plan.devices.back().weights : 0;
}

// What the engine must reserve on the host with the pool full, before it keeps any matrix.
inline Bytes fixed_host_bytes(const graph::Graph& model, const Plan& plan) {
  const bool cards = std::ranges::count(plan.devices, DeviceKind::gpu, &DevicePlan::kind) > 0;
  const cpu::Footprint footprint(model, {batch_limits(plan), plan.kv_type, cards});
  const int capacity = gpu::capacity_for(plan.kv_tokens, plan.kv_tokens);
  Bytes bytes = footprint.fixed_weight_bytes() + footprint.scratch_bytes() + footprint.ring_bytes(plan.ring_slots);
  for (std::size_t stage = 0; stage < plan.stages.size(); ++stage) {
    if (plan.stages[stage].device != 0 && plan.stages[stage].until_capacity >= capacity) continue;
    bytes += footprint.cache(stage).page * (plan.kv_tokens / backends::page_tokens);
    bytes += footprint.cache(stage).window_page * (plan.window_tokens / backends::page_tokens);
  }
  return bytes;
}

// At every capacity that its cache goes through.
inline void expect_card_within_limits(const graph::Graph& model, const Gpu& gpu, const Plan& plan, int index) {
  const DevicePlan& device = plan.devices[index];
  EXPECT_LE(device.peak + gpu.traits.allowance, std::min(gpu.free, gpu.ceiling.value_or(gpu.free)));
  const gpu::Footprint footprint(model, device.traits, card_shape(plan, index));
  Bytes held = 0;
  for (int capacity = 0; capacity < plan.kv_tokens;) {
    capacity = gpu::capacity_for(capacity + 1, plan.kv_tokens);
    held = footprint.scratch_bytes(capacity) + footprint.spare_kv_bytes(capacity);
    Bytes largest = 0;
    for (std::size_t stage = 0; stage < plan.stages.size(); ++stage) {
      if (plan.stages[stage].device != index || plan.stages[stage].until_capacity < capacity) continue;
      held += footprint.weight_bytes(stage) + footprint.kv_bytes(stage, capacity);
      largest = std::max(largest, footprint.largest_allocation(stage, capacity));
    }
    EXPECT_LE(held, device.peak) << "at " << capacity;
    EXPECT_LE(largest, gpu.largest_buffer()) << "at " << capacity;
  }
  EXPECT_EQ(held + device.overhead, device.total());
  for (const std::size_t stage : gpu.unsupported_stages) EXPECT_NE(plan.stages[stage].device, index);
}

inline void expect_within_limits(const graph::Graph& model, const Machine& machine, const Plan& plan) {
  const DevicePlan& host = plan.devices[0];
  EXPECT_EQ(plan.stages.at(0).device, 0);
  EXPECT_GE(plan.kv_tokens, plan.context);
  EXPECT_LE(fixed_host_bytes(model, plan) + sampler_bytes(model) + request_bytes(plan), host.peak);
  if (on_disk(plan) > 0) {
    EXPECT_EQ(host.peak + host.overhead, host.budget);
  }

  Bytes pool = host.peak + host.overhead;
  Bytes drivers = 0;
  for (int index = 0; index < std::ssize(plan.devices); ++index) {
    const DevicePlan& device = plan.devices[index];
    EXPECT_LE(device.peak + device.overhead, device.budget);
    if (device.kind != DeviceKind::gpu) continue;
    const Gpu& gpu = machine.gpus.at(std::stoul(device.id.substr(3)));  // after "GPU"
    expect_card_within_limits(model, gpu, plan, index);
    if (gpu.shares_host_memory) pool += device.peak + device.overhead;
    drivers += gpu.traits.host_allowance;
  }
  EXPECT_GT(host.overhead, drivers);
  EXPECT_LE(pool + plan.cushion, machine.host.available);
}

inline Plan planned(const Machine& machine, const Wishes& wishes, const graph::Graph& model = eight_billion()) {
  Plan plan = std::get<Plan>(make_plan(model, machine, wishes));
  expect_within_limits(model, machine, plan);
  return plan;
}

}  // namespace snug::plan::test
