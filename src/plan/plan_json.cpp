#include "plan/plan_json.h"

#include <array>

#include "base/strings.h"
#include "plan/spread.h"

namespace snug::plan {
namespace {

json::Object describe(const DevicePlan& device) {
  const StartPart& start = device.start;
  json::Object part = {
      {"name", device.name},
      {"kind", name_of(device.kind)},
      {"layers", device.layers},
      {"expert_layers", device.expert_layers},
      {"budget", device.budget},
      {"limited_by", device.limited_by},
      {"weights", device.weights},
      {"kv", device.kv},
      {"scratch", device.scratch},
      {"overhead", device.overhead},
      {"total", device.total()},
      {"largest_allocation", device.largest_allocation},
      {"start",
       json::Object{{"layers", start.layers}, {"expert_layers", start.expert_layers}, {"weights", start.weights}}}};
  if (device.kind == DeviceKind::gpu) part.set("id", device.id).set("shares_host_memory", device.shares_host_memory);
  return part;
}

json::Object describe(const Alternative& alternative) {
  return {{"flags", alternative.flags},
          {"context", alternative.plan.context},
          {"gpu_layers", layers_on_cards(alternative.plan)},
          {"tokens_per_second", alternative.plan.tokens_per_second}};
}

json::Value describe_borrowing(const Plan& plan) {
  if (plan.borrowing.device == 0) return nullptr;
  return json::Object{{"id", plan.devices[plan.borrowing.device].id}, {"from_tokens", plan.borrowing.from_tokens}};
}

json::Object describe(const Share& share) {
  return {{"name", share.contact.name},
          {"first_layer", share.layers.first},
          {"layers", share.layers.count()},
          {"threads", share.plan.threads},
          {"link_bandwidth", share.link.bytes_per_second}};
}

json::Object describe(const LeftOut& host) { return {{"name", host.name}, {"reason", host.reason}}; }

json::Array describe_each(const auto& items) {
  json::Array list;
  for (const auto& item : items) list.emplace_back(describe(item));
  return list;
}

// The other hosts' follow this one's.
json::Array describe_devices(const Plan& plan, const Spread& spread) {
  json::Array list = describe_each(plan.devices);
  for (const Share& share : spread.shares) {
    for (const DevicePlan& device : share.plan.devices) {
      json::Object part = describe(device);
      part.set("name", share.contact.name + (device.kind == DeviceKind::cpu ? "" : ": " + device.name));
      part.set("kind", name_of(DeviceKind::remote)).set("host", share.contact.name);
      list.emplace_back(part.set("kind_there", name_of(device.kind)));
    }
  }
  return list;
}

}  // namespace

std::string_view name_of(DeviceKind kind) {
  constexpr std::array names = {"cpu", "gpu", "disk", "remote"};
  return names.at(static_cast<std::size_t>(kind));
}

json::Object to_json(const Plan& plan, std::span<const Alternative> alternatives) {
  const Spread spread = plan.spread ? *plan.spread : Spread();
  return {{"fits", true},
          {"context", plan.context},
          {"parallel", plan.parallel},
          {"kv_tokens", plan.kv_tokens},
          {"kv_type", lower_case(gguf::info(plan.kv_type).name)},
          {"threads", plan.threads},
          {"batch_tokens", plan.batch_tokens},
          {"draft_tokens", plan.draft_tokens},
          {"images", plan.images},
          {"start_tokens_per_second", plan.start_tokens_per_second},
          {"tokens_per_second", plan.tokens_per_second},
          {"devices", describe_devices(plan, spread)},
          {"hosts", describe_each(spread.shares)},
          {"hosts_left_out", describe_each(spread.left_out)},
          {"borrowing", describe_borrowing(plan)},
          {"alternatives", describe_each(alternatives)}};
}

json::Object to_json(const Refusal& refusal) {
  return {{"fits", false},
          {"needed", refusal.needed},
          {"available", refusal.available},
          {"tokens_per_second", refusal.tokens_per_second},
          {"reason", refusal.reason},
          {"suggestions", json::array_of(refusal.suggestions)}};
}

}  // namespace snug::plan
