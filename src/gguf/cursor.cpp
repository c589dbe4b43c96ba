#include "gguf/cursor.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "gguf/format.h"

namespace snug::gguf {

Cursor::Cursor(const Source& file, Bytes limit)
    : file_(file), limit_(std::min(limit, file.size)), buffer_(std::min(limit_, 256 * KiB)) {}

void Cursor::require(Bytes size) const {
  if (size <= limit_ - position_) return;
  if (size > max_header_size || size <= file_.size - position_) {
    fail("the header is damaged: at byte {} it asks for {} more, and a header holds at most {}", position_, size,
         format_bytes(max_header_size));
  }
  fail("the file is at least {} bytes short, and ends within its header: download it again",
       size - (file_.size - position_));
}

void Cursor::append_to(std::string& out, Bytes size) {
  if (size > buffer_end_ - position_) {
    require(size);
    if (size > buffer_.size()) out.reserve(out.size() + size);
  }
  while (size > 0) {
    if (position_ == buffer_end_) refill(1);
    const Bytes piece = std::min(size, buffer_end_ - position_);
    out.append(&buffer_[position_ - buffer_start_], piece);
    position_ += piece;
    size -= piece;
  }
}

void Cursor::refill(Bytes at_least) {
  require(at_least);
  const Bytes size = std::min<Bytes>(buffer_.size(), limit_ - position_);
  file_.read(position_, std::as_writable_bytes(std::span(buffer_).first(size)));
  buffer_start_ = position_;
  buffer_end_ = position_ + size;
}

}  // namespace snug::gguf
