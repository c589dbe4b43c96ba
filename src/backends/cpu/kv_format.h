// How one head's keys or values lie in a page of the KV cache: the form that the attention kernel reads.
#pragma once

#include <cstddef>

#include "backends/accelerator.h"
#include "base/bytes.h"
#include "gguf/types.h"

namespace snug::cpu {

using backends::KvPart;

struct KvFormat {
  gguf::Type type = gguf::Type::f16;  // or Q8_0 or Q4_0, and then `size` is a multiple of 32
  KvPart part = KvPart::keys;
  int size = 0;  // numbers a token

  Bytes bytes() const;

  // `token` counts from the page's start. Storing what was loaded changes no number.
  void store(std::byte* head, int token, const float* numbers) const;
  void load(const std::byte* head, int token, float* numbers) const;

  // As a row of `type` lies in a GGUF file.
  void copy_row(const std::byte* head, int token, std::byte* row) const;
};

}  // namespace snug::cpu
