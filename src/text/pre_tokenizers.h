// What each name in tokenizer.ggml.pre says about a byte-level BPE tokenizer.
#pragma once

#include <array>
#include <string_view>

#include "gguf/metadata.h"

namespace snug::text {

struct PreTokenizer {
  std::string_view name;
  std::array<std::string_view, 6> patterns;  // each cuts further what those before it have cut; the unused are empty
  bool nfc = false;
  bool ignore_merges = false;  // a word that is a token is taken whole
  bool wants_bos = false;
};

// The one that the file names. Throws if it is unknown.
const PreTokenizer& find_pre_tokenizer(const gguf::Metadata& metadata);

}  // namespace snug::text
