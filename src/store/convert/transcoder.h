// Turns one source tensor into its bytes in the GGUF file, a batch of rows at a time.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "store/convert/convert.h"
#include "store/convert/recipe.h"

namespace snug::store::convert {

struct Job {
  std::string name;  // in the GGUF file
  SourceTensor source;
  Reordering reordering;
  gguf::Type type = gguf::Type::f32;
  Bytes offset = 0;   // in the GGUF file
  Bytes padding = 0;  // the zeros that follow it there
};

// How many of the source's bytes are converted together. Throws if that has to be more than `max_batch_size`.
Bytes batch_size(const Job& job);

class Transcoder {
 public:
  Transcoder(Sink& sink, unsigned threads) : sink_(sink), threads_(threads) {}

  // Takes from `bytes`, which lie `at` bytes into the job's source, and returns how many it took: at least one.
  // A job's bytes come in order, and jobs one after another.
  std::size_t feed(const Job& job, Bytes at, std::span<const std::byte> bytes);

 private:
  void convert_batch(const Job& job, Bytes at);

  Sink& sink_;
  unsigned threads_;
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
};

}  // namespace snug::store::convert
