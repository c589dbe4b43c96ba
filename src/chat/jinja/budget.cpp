#include "chat/jinja/budget.h"

#include <algorithm>
#include <atomic>
#include <limits>

#include "base/error.h"

namespace snug::chat::jinja {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t allocation_overhead = 16;

constexpr std::size_t usual_memory = 64 * mebibyte;

thread_local Budget* current = nullptr;
std::atomic<std::size_t> memory_ceiling = std::numeric_limits<std::size_t>::max();
std::mutex large_rendering;

}  // namespace

void limit_memory(std::size_t bytes) { memory_ceiling = std::max(bytes, usual_memory); }

Limits Limits::for_input(std::size_t input_bytes) {
  return {.steps = 20'000'000 + 32 * input_bytes,
          .memory_bytes = std::min(usual_memory + 32 * input_bytes, memory_ceiling.load()),
          .output_bytes = 4 * mebibyte + 8 * input_bytes};
}

Budget::Budget(const Limits& limits) : limits_(limits) {
  SNUG_ASSERT(current == nullptr);
  current = this;
}

Budget::~Budget() { current = nullptr; }

void Budget::spend(std::size_t steps) {
  if (current == nullptr) return;
  if (steps > current->limits_.steps - current->steps_) fail("it takes more than {} steps", current->limits_.steps);
  current->steps_ += steps;
}

void Budget::take_memory(std::size_t bytes) {
  if (current == nullptr) return;
  if (bytes + allocation_overhead > current->limits_.memory_bytes - current->memory_bytes_) {
    fail("it needs more than {} bytes of memory", current->limits_.memory_bytes);
  }
  spend_on_bytes(bytes);
  current->memory_bytes_ += bytes + allocation_overhead;
  if (current->memory_bytes_ > mebibyte && !current->turn_) current->turn_ = std::unique_lock(large_rendering);
}

void Budget::return_memory(std::size_t bytes) noexcept {
  if (current != nullptr) current->memory_bytes_ -= std::min(bytes + allocation_overhead, current->memory_bytes_);
}

Nesting::Nesting(int& depth, int limit) : depth_(&depth) {
  if (depth >= limit) fail("it nests more than {} levels deep", limit);
  ++depth;
}

}  // namespace snug::chat::jinja
