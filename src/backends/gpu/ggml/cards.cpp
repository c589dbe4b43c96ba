#include "backends/gpu/cards.h"

#include <algorithm>

#include "backends/gpu/ggml/device.h"
#include "backends/gpu/ggml/recurrence.h"
#include "backends/gpu/ggml/support.h"
#include "os/memory.h"

namespace snug::gpu {
namespace {

struct Found {
  Card card;
  ggml_backend_reg_t backend;
  std::string address;  // on the PCI bus, if it is known
};

bool shares_host_memory(const ggml_backend_dev_props& properties, std::string_view backend) {
  if (properties.type == GGML_BACKEND_DEVICE_TYPE_IGPU || backend == "Metal" || backend == "MTL") return true;
  // CUDA never says so, but then it reports the host's memory as its own.
  const Bytes host = os::read_host_memory().total;
  return std::max<Bytes>(host, properties.memory_total) - std::min<Bytes>(host, properties.memory_total) < host / 1000;
}

Traits read_traits(ggml_backend_dev_t device) {
  ggml_backend_buffer_type_t memory = ggml().backend_dev_buffer_type(device);
  Traits traits;
  traits.alignment = std::max<Bytes>(traits.alignment, ggml().backend_buft_get_alignment(memory));
  traits.max_tensor = largest_tensor(device);
  // Vulkan's figure is only a hint: a buffer can be as large as any tensor that it takes.
  traits.max_allocation = ggml().backend_buft_get_max_size(memory);
  if (traits.max_tensor != Traits{}.max_tensor)
    traits.max_allocation = std::max(traits.max_allocation, traits.max_tensor);
  return traits;
}

void apply_faults(Card& card) {
  const Faults faults = read_faults(card.id);
  if (faults.strikes(faults.abort_probe, 1)) ggml().abort(__FILE__, __LINE__, "a test's crash");
  if (faults.free) card.memory = card.free = *faults.free;
  if (faults.shared) card.shares_host_memory = *faults.shared != 0;
  if (faults.allowance) card.traits.allowance = card.traits.host_allowance = *faults.allowance;
  card.traits.max_allocation = faults.max_allocation.value_or(card.traits.max_allocation);
  card.traits.max_tensor = faults.max_tensor.value_or(card.traits.max_tensor);
}

Found describe(ggml_backend_dev_t device) {
  ggml_backend_dev_props properties{};
  ggml().backend_dev_get_props(device, &properties);
  ggml_backend_reg_t backend = ggml().backend_dev_backend_reg(device);
  Card card{.id = properties.name,
            .name = properties.description,
            .memory = properties.memory_total,
            .free = truly_free(properties.memory_free, properties.memory_total),
            .shares_host_memory = shares_host_memory(properties, ggml().backend_reg_name(backend)),
            .traits = read_traits(device)};
  return {std::move(card), backend, properties.device_id == nullptr ? "" : properties.device_id};
}

}  // namespace

std::vector<Card> find_cards() {
  std::vector<Found> found;
  for (ggml_backend_dev_t device : all_devices()) {
    try {
      Found next = guarded(ggml().backend_dev_name(device), 0, [&] { return describe(device); });
      const auto twin = std::ranges::find_if(found, [&](const Found& other) {
        return other.backend != next.backend && !other.address.empty() && other.address == next.address;
      });
      if (twin == found.end()) {
        found.push_back(std::move(next));
      } else if (next.card.shares_host_memory) {
        twin->card.shares_host_memory = true;
      }
    } catch (const backends::DeviceError&) {
      continue;  // a card that cannot even describe itself is of no use
    }
  }
  std::vector<Card> cards;
  for (Found& each : found) apply_faults(cards.emplace_back(std::move(each.card)));
  return cards;
}

std::vector<std::size_t> unsupported_stages(const Card& card, const graph::Graph& model, const Shape& shape,
                                            int capacity) {
  const Footprint footprint(model, card.traits, shape);
  const Lowering lowering(model, footprint);
  ggml_backend_dev_t device = find_device(card.id);
  const int cells = round_up(capacity, cell_step);
  const int window_cells = footprint.window_cells(cells);
  return guarded(card.id, 0, [&] {
    std::vector<std::size_t> stages;
    for (std::size_t index = 1; index < model.stages.size(); ++index) {
      const graph::Stage& stage = model.stages[index];
      const auto runs = [&](const PassShape& pass) {
        return has_kernels(graph::state_shape(model, stage)) &&
               can_run(device, model, footprint, lowering, stage.first_node, stage.end_node, pass,
                       footprint.tensor_limit());
      };
      if (!runs({shape.limits.tokens, shape.limits.outputs, cells, window_cells}) ||
          !runs({1, 1, cells, window_cells})) {
        stages.push_back(index);
      }
    }
    return stages;
  });
}

}  // namespace snug::gpu
