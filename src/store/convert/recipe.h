// What a model's GGUF file holds, and where in the checkpoint each tensor comes from.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gguf/metadata.h"
#include "store/convert/safetensors.h"

namespace snug::store::convert {

struct Reordering {
  bool transposed = false;
  // If not 0, the two halves of each head of so many rows are interleaved, as GGUF's llama turns neighbouring pairs.
  std::uint64_t head_rows = 0;
  bool adds_one = false;  // to each weight, as GGUF holds the norms of Gemma
};

struct Target {
  std::string name;
  std::vector<SourceTensor> sources;  // one, or one for each expert
  Reordering reordering;
};

// The values are GGUF's.
enum class Pooling : std::uint32_t { none, mean, cls, last, rank };

struct Recipe {
  std::string architecture;
  gguf::Metadata metadata;
  std::vector<Target> targets;
  std::vector<std::pair<std::string, std::vector<float>>> computed;  // tensors that the configuration gives

  std::uint32_t vocabulary = 0;
  std::uint32_t layers = 0;
  std::uint32_t experts = 0;
  bool tied = false;  // the embedding is the output matrix too
  Pooling pooling = Pooling::none;

  // Sets ARCHITECTURE.KEY.
  template <typename T>
  void set(std::string_view key, T value) {
    metadata.set(architecture + "." + std::string(key), value);
  }
};

}  // namespace snug::store::convert
