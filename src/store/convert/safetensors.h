// Where a repository's tensors lie.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "gguf/types.h"
#include "store/convert/convert.h"

namespace snug::store::convert {

struct Shard {
  std::string file;
  Bytes size = 0;
};

using Shape = std::vector<std::uint64_t>;  // as PyTorch has it: a row's length comes last

struct SourceTensor {
  gguf::Type type = gguf::Type::f32;
  Shape shape;
  std::size_t shard = 0;
  Bytes offset = 0;  // from the start of the file
  Bytes size = 0;
};

// The tensors lie within their files and do not overlap.
struct Checkpoint {
  std::vector<Shard> shards;
  std::map<std::string, SourceTensor> tensors;  // the names lack a leading "model." or "transformer."
};

Checkpoint read_checkpoint(Repository& repository);
Checkpoint read_checkpoint(Repository& repository, std::vector<Shard> shards);

}  // namespace snug::store::convert
