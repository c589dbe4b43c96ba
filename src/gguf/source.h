// A GGUF file that need not be on a disk.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "base/bytes.h"

namespace snug::gguf {

struct Source {
  std::string name;  // for messages
  Bytes size = 0;
  std::function<void(Bytes offset, std::span<std::byte> into)> read;  // fills all of `into`, or throws
};

}  // namespace snug::gguf
