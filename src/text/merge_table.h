// Byte-level BPE's list of merges, at eight bytes each.
#pragma once

#include <cstdint>
#include <vector>

#include "gguf/metadata.h"
#include "text/merger.h"
#include "text/vocabulary.h"

namespace snug::text {

class MergeTable {
 public:
  MergeTable(const gguf::Metadata& metadata, const Vocabulary& vocabulary);

  Merge find(Token left, Token right) const;

 private:
  std::vector<std::uint32_t> starts_;   // where the entries of each left token begin
  std::vector<std::uint64_t> entries_;  // the right token, the rank and the result, sorted for each left token
};

}  // namespace snug::text
