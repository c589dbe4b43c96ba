// Cuts text into words with regular expressions.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace snug::text {

// Immutable, and so thread-safe.
class Splitter {
 public:
  using Sink = std::function<void(std::string_view word)>;

  // The patterns are in the dialect of tokenizer.json, and none matches the empty text. Empty ones are skipped.
  explicit Splitter(std::span<const std::string_view> patterns);
  ~Splitter();

  // Each match is a word, and so is each stretch between matches. `text` is valid UTF-8.
  void split(std::string_view text, const Sink& sink) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::text
