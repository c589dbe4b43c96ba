// What stands for the cards in a build without ggml.
#include "backends/gpu/cards.h"

namespace snug::gpu {
namespace {

[[noreturn]] void fail_without_ggml() { fail("this snug was built without GPUs: docs/gpu.md says how to add them"); }

}  // namespace

bool built_in() { return false; }

bool may_have_cards() { return false; }

std::vector<Card> find_cards() { return {}; }

Speeds measure(const Card& /*card*/) { fail_without_ggml(); }

std::vector<std::size_t> unsupported_stages(const Card& /*card*/, const graph::Graph& /*model*/, const Shape& /*shape*/,
                                            int /*capacity*/) {
  fail_without_ggml();
}

void on_fatal_error(const FatalHandler& /*handler*/) {}

std::unique_ptr<backends::Accelerator> open(const graph::Graph& /*model*/, std::span<const os::InputFile> /*files*/,
                                            const Options& /*options*/, memory::Ledger& /*ledger*/) {
  fail_without_ggml();
}

}  // namespace snug::gpu
