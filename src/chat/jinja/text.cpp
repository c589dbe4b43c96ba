#include "chat/jinja/text.h"

#include <algorithm>

namespace snug::chat::jinja {

Text::Text() = default;
Text::Text(std::string_view bytes, bool trusted) { append(bytes, trusted); }
Text::Text(const Text&) = default;
Text::Text(Text&&) noexcept = default;
Text& Text::operator=(const Text&) = default;
Text& Text::operator=(Text&&) noexcept = default;
Text::~Text() = default;

bool Text::trusted(std::size_t begin, std::size_t end) const {
  const auto spans = untrusted_from(begin);
  return spans.empty() || spans.front().begin >= end;
}

void Text::reserve(std::size_t bytes) { bytes_.reserve(bytes); }

void Text::append(std::string_view bytes, bool trusted) {
  Budget::spend();
  bytes_.append(bytes);
  if (!trusted) distrust(size() - bytes.size(), size());
}

void Text::append(const Text& other, std::size_t begin, std::size_t end) {
  const std::size_t base = size();
  append(other.view().substr(begin, end - begin));
  for (const Span& span : other.untrusted_from(begin)) {
    if (span.begin >= end) break;
    distrust(base + std::max(span.begin, begin) - begin, base + std::min(span.end, end) - begin);
  }
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text result;
  result.append(*this, begin, end);
  return result;
}

std::span<const Text::Span> Text::untrusted_from(std::size_t offset) const {
  return {std::partition_point(untrusted_.begin(), untrusted_.end(), [&](Span span) { return span.end <= offset; }),
          untrusted_.end()};
}

void Text::distrust(std::size_t begin, std::size_t end) {
  if (begin == end) return;
  if (!untrusted_.empty() && untrusted_.back().end == begin) {
    untrusted_.back().end = end;
  } else {
    untrusted_.push_back({begin, end});
  }
}

}  // namespace snug::chat::jinja
