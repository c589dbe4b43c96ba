#include "backends/cpu/weights/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace snug::cpu {

// A prompt counts as one half-life at most, so that the answer's own experts soon outweigh it.
void ExpertCache::start_pass(int tokens) {
  const auto counted = static_cast<float>(std::min(tokens, half_life_tokens));
  now_ *= std::exp2(counted / half_life_tokens);
  if (now_ > 0x1p30F) {
    for (float& score : scores_) score /= now_;
    now_ = 1;
  }
  use_ = now_ * counted / static_cast<float>(tokens);
}

std::optional<int> ExpertCache::admit(Bytes size, int item) {
  // The least used of a sample is nearly as good a victim as the least used of all.
  constexpr std::size_t sample = 32;
  constexpr float lead = 1.25F;  // less is mostly chance, and not worth a copy
  const auto found = places_.find(size);
  if (found == places_.end() || found->second.items.empty()) return std::nullopt;
  auto& [items, hand] = found->second;
  int* victim = &items[hand %= items.size()];
  for (std::size_t i = 0; i < std::min(sample, items.size()); ++i, hand = (hand + 1) % items.size()) {
    if (scores_[items[hand]] < scores_[*victim]) victim = &items[hand];
  }
  if (scores_[item] <= lead * scores_[*victim]) return std::nullopt;
  return std::exchange(*victim, item);
}

}  // namespace snug::cpu
