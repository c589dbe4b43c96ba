// A string that knows which of its bytes are untrusted.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "chat/jinja/budget.h"

namespace snug::chat::jinja {

// Offsets are in bytes.
class Text {
 public:
  struct Span {
    std::size_t begin;
    std::size_t end;
  };

  Text();
  explicit Text(std::string_view bytes, bool trusted = true);
  Text(const Text&);
  Text(Text&&) noexcept;
  Text& operator=(const Text&);
  Text& operator=(Text&&) noexcept;
  ~Text();

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  std::span<const Span> untrusted() const { return untrusted_; }  // in order; none is empty or touches the next
  bool trusted() const { return untrusted_.empty(); }
  bool trusted(std::size_t begin, std::size_t end) const;

  void reserve(std::size_t bytes);
  void append(std::string_view bytes, bool trusted = true);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, std::size_t begin, std::size_t end);
  Text slice(std::size_t begin, std::size_t end) const;

 private:
  std::span<const Span> untrusted_from(std::size_t offset) const;
  void distrust(std::size_t begin, std::size_t end);

  std::basic_string<char, std::char_traits<char>, Metered<char>> bytes_;
  Vector<Span> untrusted_;
};

}  // namespace snug::chat::jinja
