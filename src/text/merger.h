// The loop that both tokenizers share: merge the best pair of neighbours, the leftmost first, until none is left.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "text/vocabulary.h"

namespace snug::text {

struct Merge {
  static constexpr std::uint32_t never = std::numeric_limits<std::uint32_t>::max();

  std::uint32_t rank = never;  // the lowest goes first
  Token token = no_token;
};

// A stretch of the word.
struct Symbol {
  Token token = no_token;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
};

// Takes n log n steps for a word of n symbols, and keeps its buffers from word to word.
class Merger {
 public:
  void start(std::size_t word_bytes) {
    nodes_.clear();
    nodes_.reserve(word_bytes);
    last_ = 0;
  }

  void add(Token token, std::size_t bytes) {
    const std::uint32_t begin = size();
    nodes_.resize(begin + bytes);
    nodes_[begin] = {.token = token, .previous = last_, .next = size()};
    last_ = begin;
  }

  // Asks `find(Symbol, Symbol)` for the Merge of two neighbours, and hands what remains to `emit(Symbol)`.
  template <typename Find, typename Emit>
  void run(const Find& find, const Emit& emit) {
    for (std::uint32_t at = 0; at < size(); at = nodes_[at].next) consider(at, find);
    while (!queue_.empty()) {
      std::ranges::pop_heap(queue_, std::greater{});
      const std::uint64_t entry = queue_.back();
      queue_.pop_back();
      const auto at = static_cast<std::uint32_t>(entry);
      if (nodes_[at].merge.rank != entry >> 32) continue;  // one of the pair has merged elsewhere since
      absorb_next(at);
      consider(at, find);
      if (at > 0) consider(nodes_[at].previous, find);
    }
    for (std::uint32_t at = 0; at < size(); at = nodes_[at].next) emit(symbol(at));
  }

 private:
  struct Node {
    Token token = no_token;
    std::uint32_t previous = 0;
    std::uint32_t next = 0;
    Merge merge;  // with the next symbol
  };

  std::uint32_t size() const { return static_cast<std::uint32_t>(nodes_.size()); }
  Symbol symbol(std::uint32_t at) const { return {nodes_[at].token, at, nodes_[at].next}; }

  template <typename Find>
  void consider(std::uint32_t at, const Find& find) {
    Node& node = nodes_[at];
    node.merge = node.next < size() ? find(symbol(at), symbol(node.next)) : Merge{};
    if (node.merge.rank == Merge::never) return;
    queue_.push_back(std::uint64_t{node.merge.rank} << 32 | at);
    std::ranges::push_heap(queue_, std::greater{});
  }

  void absorb_next(std::uint32_t at) {
    Node& node = nodes_[at];
    Node& absorbed = nodes_[node.next];
    absorbed.merge = {};
    node.token = node.merge.token;
    node.next = absorbed.next;
    if (node.next < size()) nodes_[node.next].previous = at;
  }

  std::vector<Node> nodes_;  // one a byte; a symbol lives in that of its first
  std::vector<std::uint64_t> queue_;
  std::uint32_t last_ = 0;
};

}  // namespace snug::text
