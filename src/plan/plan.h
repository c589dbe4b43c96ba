// Decides where every byte goes, before any is allocated. Pure: it reads neither files nor the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "graph/graph.h"
#include "plan/machine.h"

namespace snug::plan {

inline constexpr int max_context = 1 << 24;
inline constexpr int max_parallel = 256;
inline constexpr int max_threads = 1024;

struct Wishes {
  std::optional<int> context;  // tokens a sequence: guaranteed or refused
  int parallel = 1;            // sequences at once
  std::optional<Bytes> memory;
  std::optional<int> threads;
  double min_speed = 0.1;  // tokens a second with the context full
};

enum class DeviceKind { cpu, gpu, disk, remote };

// One device's part, with the context full.
struct DevicePlan {
  std::string name;
  DeviceKind kind = DeviceKind::cpu;
  int layers = 0;
  Bytes budget = 0;
  std::string limited_by;
  Bytes weights = 0;
  Bytes kv = 0;
  Bytes scratch = 0;
  Bytes overhead = 0;  // the allowance for the processes themselves
  Bytes largest_allocation = 0;

  Bytes total() const { return weights + kv + scratch + overhead; }
};

struct Plan {
  int context = 0;
  int parallel = 1;
  int kv_tokens = 0;     // the pool that all sequences share: at least `context`
  int batch_tokens = 0;  // the most that one pass takes
  int threads = 1;
  bool repack = true;  // or else the weights stay as they lie in the file, which is slower and gives the same logits
  double start_tokens_per_second = 0;  // predicted, with the context empty
  double tokens_per_second = 0;        // and full
  std::vector<DevicePlan> devices;     // the CPU comes first
  std::vector<std::string> warnings;
};

struct Refusal {
  Bytes needed = 0;
  Bytes available = 0;
  std::string reason;  // a sentence with both figures and who set the limit
  std::vector<std::string> suggestions;
};

// `machine.host.available` is the room that there was before snug's processes started.
// Throws Failure::usage for a wish that no machine could grant.
std::variant<Plan, Refusal> make_plan(const graph::Graph& model, const Machine& machine, const Wishes& wishes);

}  // namespace snug::plan
