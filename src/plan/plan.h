// Decides where every byte goes, before any is allocated. Pure: it reads neither files nor the machine.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "graph/graph.h"
#include "plan/machine.h"

namespace snug::plan {

inline constexpr int max_context = 1 << 24;
inline constexpr int max_kv_tokens = 1 << 29;
inline constexpr int max_draft_tokens = 255;
inline constexpr int max_parallel = 256;
inline constexpr int max_threads = 1024;

// Where other hosts are to be found.
struct Hosts {
  std::vector<std::string> addresses;  // to start ranks on
  std::string gateway;                 // or else the way into the MPI job that this program is rank 0 of
  int patience_seconds = 10;           // a host that is silent for so long is lost

  bool any() const { return !addresses.empty() || !gateway.empty(); }
};

struct Wishes {
  std::optional<int> context;  // tokens a sequence: guaranteed or refused
  int parallel = 1;            // sequences at once
  std::optional<Bytes> memory;
  Bytes for_server = 0;  // that a server has taken off `memory`
  std::optional<int> threads;
  double min_speed = 0.1;                           // tokens a second with the context full
  gguf::Type kv_type = gguf::Type::f16;             // or q8_0 or q4_0
  std::optional<std::vector<std::string>> devices;  // the cards to use, as --devices names them
  std::vector<Bytes> gpu_memory;                    // one cap for all cards, or one for each
  int draft_tokens = 0;                             // at most
  const graph::Graph* draft = nullptr;  // a model that proposes them: on the CPU, with all its weights in memory
  std::optional<int> gpu_layers;        // at most
  bool images = true;                   // room for them, if the model reads any
  Hosts hosts;

  // What one host's share must agree on with the others.
  int least_batch_tokens = 0;
  int most_kv_tokens = max_kv_tokens;
};

enum class DeviceKind { cpu, gpu, disk, remote };

// What a device holds with the context empty.
struct StartPart {
  int layers = 0;
  int expert_layers = 0;
  Bytes weights = 0;
};

// One device's part, with the context full.
struct DevicePlan {
  std::string name;
  DeviceKind kind = DeviceKind::cpu;
  int layers = 0;  // whose attention is here
  Bytes budget = 0;
  std::string limited_by;
  Bytes weights = 0;
  Bytes kv = 0;
  Bytes scratch = 0;
  Bytes overhead = 0;  // the allowance for the processes themselves
  Bytes largest_allocation = 0;
  std::string id;         // a card's
  gpu::Traits traits;     // a card's
  Bytes peak = 0;         // the most that its ledger holds at any length of the context
  int expert_layers = 0;  // whose experts are here
  StartPart start;
  bool shares_host_memory = false;  // a card's: then its budget is taken out of the CPU's

  Bytes total() const { return weights + kv + scratch + overhead; }
};

// A stage runs on `device` while the cards' caches have room for at most `until_capacity` cells, and past that on the
// CPU.
struct StagePlace {
  int device = 0;  // an index into the plan's
  int until_capacity = std::numeric_limits<int>::max();
};

// A card that runs the host's stages too, when each matrix has at least `from_tokens` tokens to multiply.
struct Borrowing {
  int device = 0;  // none
  int from_tokens = 0;
};

struct Spread;

struct Plan {
  int context = 0;
  int rope_context = 0;  // picks long RoPE's factors, so memory must not sway it; 0 stands for `context`
  int parallel = 1;
  int kv_tokens = 0;      // the pool that all sequences share: at least `context`
  int window_tokens = 0;  // their pool in the layers with a sliding window, if there are any
  int batch_tokens = 0;   // the most that one pass takes
  int threads = 1;
  int ring_slots = 8;          // reads of the host's matrices that can be on their way at once
  Bytes cushion = 0;           // what the run keeps free of the machine's memory, by giving up weights
  int draft_tokens = 0;        // the most that a pass checks, beyond one token a sequence
  int draft_batch_tokens = 0;  // of the draft model, if there is one
  gguf::Type kv_type = gguf::Type::f16;
  std::vector<StagePlace> stages;  // as the graph's
  Borrowing borrowing;
  double start_tokens_per_second = 0;  // predicted, with the context empty
  double tokens_per_second = 0;        // and full
  bool pages = false;                  // whether tokens then wait for weights from disk
  std::vector<DevicePlan> devices;     // the CPU, the cards in use, and the disk if any weights stay there
  std::vector<std::string> warnings;
  bool images = false;                   // whether it has room for them
  std::shared_ptr<const Spread> spread;  // if other hosts were on offer, as in spread.h
};

inline int rope_context(const Plan& plan) { return plan.rope_context > 0 ? plan.rope_context : plan.context; }

int layers_on_cards(const Plan& plan);  // with the context full

struct Refusal {
  Bytes needed = 0;
  Bytes available = 0;
  std::string reason;  // a sentence with both figures and who set the limit
  std::vector<std::string> suggestions;
  double tokens_per_second = 0;  // from disk, if it could run at all
  Bytes weights_room = 0;        // the model would stay in memory if its weights were no larger
};

// `machine.host.available` is the room that there was before snug's processes started.
// Throws Failure::usage for a wish that no machine could grant.
std::variant<Plan, Refusal> make_plan(const graph::Graph& model, const Machine& machine, const Wishes& asked);

}  // namespace snug::plan
