// The cards that ggml's backends find. A driver may abort at any call, so only a worker or a probe makes one.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/accelerator.h"
#include "backends/gpu/footprint.h"
#include "memory/ledger.h"
#include "os/file.h"

namespace snug::gpu {

// Whether this build has ggml. It makes no call to a driver.
bool built_in();

// False where `find_cards` is sure to find none. It is quick, and makes no call to a driver either.
bool may_have_cards();

struct Card {
  std::string id;    // ggml's, such as "CUDA0" or "Vulkan1"
  std::string name;  // the maker's
  Bytes memory = 0;
  Bytes free = 0;
  bool shares_host_memory = false;
  Traits traits;
};

// None where there is no ggml, no backend or no driver. A card that two backends know is listed once.
std::vector<Card> find_cards();

struct Speeds {
  double bytes_per_second = 0;          // of its own memory
  double link_bytes_per_second = 0;     // from the host
  double multiply_adds_per_second = 0;  // with large batches
};

// Takes a moment, and a small part of the card's memory.
Speeds measure(const Card& card);

// The stages that have an operation which the card cannot run at this capacity.
std::vector<std::size_t> unsupported_stages(const Card& card, const graph::Graph& model, const Shape& shape,
                                            int capacity);

// ggml ends the process on many failures: it aborts, or exits. The handler is called first, on the failing thread, with
// the card that was at work, and should not return. `about_memory` is false for what looks like a bug instead of a lack
// of memory or a lost device. Without a handler, or if it returns, the message goes to stderr and the process aborts.
using FatalHandler = std::function<void(const backends::DeviceError& error, bool about_memory)>;
void on_fatal_error(const FatalHandler& handler);

struct Options {
  std::string id;
  Traits traits;
  Shape shape;
  int context = 0;
};

// `model`, `files` and `ledger`, in which every buffer on the card is reserved, must outlive the result.
std::unique_ptr<backends::Accelerator> open(const graph::Graph& model, std::span<const os::InputFile> files,
                                            const Options& options, memory::Ledger& ledger);

}  // namespace snug::gpu
