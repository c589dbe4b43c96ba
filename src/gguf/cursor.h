// Reads a file's header front to back through a buffer, never past the file's end or a limit.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "gguf/source.h"

namespace snug::gguf {

class Cursor {
 public:
  Cursor(const Source& file, Bytes limit);

  Bytes position() const { return position_; }

  // Throws unless so many bytes are left. Call it before allocating for a count from the file.
  void require(Bytes size) const;

  template <typename T>
  T read() {
    T value;
    if (buffer_end_ - position_ < sizeof value) refill(sizeof value);
    std::memcpy(&value, &buffer_[position_ - buffer_start_], sizeof value);
    position_ += sizeof value;
    return value;
  }

  void append_to(std::string& out, Bytes size);

 private:
  void refill(Bytes at_least);

  const Source& file_;
  Bytes limit_;
  Bytes position_ = 0;
  Bytes buffer_start_ = 0;
  Bytes buffer_end_ = 0;
  std::vector<char> buffer_;
};

}  // namespace snug::gguf
