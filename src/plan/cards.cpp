#include "plan/cards.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"

namespace snug::plan {
namespace {

// For the error in the driver's figure of free memory.
constexpr Bytes margin_share = 64;

std::string known_cards(const Machine& machine) {
  if (machine.gpus.empty()) return "no GPU was found, so the only choice is cpu";
  std::string text = "the choices are cpu";
  for (std::size_t index = 0; index < machine.gpus.size(); ++index) {
    text += fmt::format(", {} ({})", card_id(machine, index), machine.gpus[index].name);
  }
  return text;
}

// A maker's name stands for every card that has it.
bool is_named(const Machine& machine, std::size_t index, const std::string& typed) {
  const std::string name = lower_case(trimmed(typed));
  return name == std::to_string(index) || name == lower_case(card_id(machine, index)) ||
         name == lower_case(trimmed(machine.gpus[index].name));
}

// In the order in which they are named.
std::vector<std::size_t> find_named(const Machine& machine, const std::vector<std::string>& names) {
  std::vector<std::size_t> found;
  for (const std::string& typed : names) {
    if (!has_card(machine, typed)) {
      fail(Failure::usage, "--devices names \"{}\", which is not there: {}", typed, known_cards(machine));
    }
    for (std::size_t index = 0; index < machine.gpus.size(); ++index) {
      if (is_named(machine, index, typed) && std::ranges::count(found, index) == 0) found.push_back(index);
    }
  }
  return found;
}

Budget card_budget(const Gpu& gpu, Bytes cap) {
  Budget budget{gpu.free - gpu.free / margin_share, "its free memory"};
  if (cap <= budget.bytes) budget = {cap, "--gpu-memory"};
  if (gpu.ceiling && *gpu.ceiling < budget.bytes) budget = {*gpu.ceiling, "a recent failure of this card"};
  return budget;
}

}  // namespace

std::string card_id(const Machine& machine, std::size_t index) {
  return machine.gpus[index].id.empty() ? fmt::format("GPU{}", index) : machine.gpus[index].id;
}

bool has_card(const Machine& machine, const std::string& name) {
  for (std::size_t index = 0; index < machine.gpus.size(); ++index) {
    if (is_named(machine, index, name)) return true;
  }
  return false;
}

std::vector<Card> choose_cards(const Machine& machine, const Wishes& wishes) {
  if (wishes.gpu_layers == 0) return {};
  std::vector<std::size_t> indices(machine.gpus.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (wishes.devices) indices = find_named(machine, *wishes.devices);

  const std::vector<Bytes>& caps = wishes.gpu_memory;
  if (caps.size() > 1 && !indices.empty() && caps.size() != indices.size()) {
    fail(Failure::usage, "--gpu-memory has {} sizes for {} GPU{}: give one for all, or one for each", caps.size(),
         indices.size(), indices.size() == 1 ? "" : "s");
  }
  std::vector<Card> cards;
  for (const std::size_t index : indices) {
    const Bytes cap = caps.empty() ? ~Bytes{0} : caps[std::min(cards.size(), caps.size() - 1)];
    Gpu gpu = machine.gpus[index];
    gpu.id = card_id(machine, index);
    gpu.traits.max_allocation = gpu.largest_buffer();
    cards.push_back({gpu, card_budget(gpu, cap), wishes.devices.has_value()});
  }
  std::erase_if(cards, [](const Card& card) { return card.gpu.ceiling == 0 || card.gpu.bytes_per_second <= 0; });
  std::ranges::stable_sort(
      cards, {}, [](const Card& card) { return std::pair(card.gpu.shares_host_memory, -card.gpu.bytes_per_second); });
  return cards;
}

}  // namespace snug::plan
