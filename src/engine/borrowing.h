// Which of the host's nodes a card runs in a large batch, with the weights and caches sent through it. Pure.
#pragma once

#include <cstddef>
#include <functional>

#include "graph/batch.h"
#include "graph/graph.h"

namespace snug::engine {

// The end of the run of nodes from `first`, and up to `end`, that is worth sending: `first` if there is none. A weight
// or a cached token is worth sending if `least_tokens` tokens use it, and the cheap nodes between those go along.
std::size_t borrowed_end(const graph::Graph& model, std::size_t first, std::size_t end, const graph::Batch& batch,
                         int least_tokens, const std::function<bool(std::size_t node)>& can_borrow);

}  // namespace snug::engine
