#include "text/answer_stream.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/stop_strings.h"
#include "text/unicode.h"

namespace snug::text {

AnswerStream::Stop::Stop(std::string stop_string) : text(std::move(stop_string)), borders(text.size()) {
  for (std::size_t i = 1; i < text.size(); ++i) borders[i] = extended(borders[i - 1], text[i]);
}

// The longest prefix that a text ends with, given that figure before its last byte.
std::uint32_t AnswerStream::Stop::extended(std::uint32_t prefix_size, char byte) const {
  while (prefix_size > 0 && text[prefix_size] != byte) prefix_size = borders[prefix_size - 1];
  return text[prefix_size] == byte ? prefix_size + 1 : 0;
}

AnswerStream::AnswerStream(std::vector<std::string> stop_strings, bool drop_leading_space)
    : drop_leading_space_(drop_leading_space) {
  check_stop_count(stop_strings.size());
  for (std::string& text : stop_strings) {
    check_stop_size(text.size());
    if (valid_prefix_size(text) < text.size()) fail(Failure::usage, "a stop string is not valid UTF-8");
    if (!text.empty()) stops_.emplace_back(std::move(text));
  }
}

std::string AnswerStream::push(std::string_view piece) {
  if (stopped() || piece.empty()) return {};
  if (std::exchange(drop_leading_space_, false) && piece.front() == ' ') piece.remove_prefix(1);
  return release(complete_characters(piece));
}

std::string AnswerStream::finish() {
  std::string text;
  if (!stopped() && !partial_character_.empty()) text = release(replacement_character);
  if (!stopped()) text += held();
  partial_character_.clear();
  for (Stop& stop : stops_) stop.matched = 0;
  return text;
}

// One U+FFFD stands for each broken-off character and for each stray byte, as Unicode recommends.
std::string AnswerStream::complete_characters(std::string_view piece) {
  std::string text;
  while (!piece.empty()) {
    const std::string bytes = partial_character_ + piece.front();
    const bool had_partial = !std::exchange(partial_character_, {}).empty();
    if (first_character(bytes).valid()) {
      text += bytes;
    } else if (is_partial_character(bytes)) {
      partial_character_ = bytes;
    } else {
      text += replacement_character;
      if (had_partial) continue;  // the byte may start a character of its own
    }
    piece.remove_prefix(1);
  }
  return text;
}

// What is held back is always the start of a stop string, so it needs no buffer.
std::string_view AnswerStream::held() const {
  if (stops_.empty()) return {};
  const Stop& longest = *std::ranges::max_element(stops_, {}, &Stop::matched);
  return std::string_view(longest.text).substr(0, longest.matched);
}

std::string AnswerStream::release(std::string_view text) {
  const std::string_view held_before = held();
  std::size_t read = 0;
  while (read < text.size() && !stopped()) {
    for (Stop& stop : stops_) {
      stop.matched = stop.extended(stop.matched, text[read]);
      if (stop.matched == stop.text.size() && stop.text.size() > found_.size()) found_ = stop.text;
    }
    ++read;
  }
  const std::size_t final_size = held_before.size() + read - (stopped() ? found_.size() : held().size());
  std::string result(held_before.substr(0, final_size));
  return result.append(text.substr(0, final_size - result.size()));
}

}  // namespace snug::text
