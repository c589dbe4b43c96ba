#include "scheduler/draft_tokens.h"

#include <algorithm>

#include "base/error.h"
#include "gguf/quote.h"

namespace snug::scheduler {

std::optional<std::string> difference_in_tokens(const gguf::Metadata& model, const gguf::Metadata& draft) {
  const auto tokens_of = [](const gguf::Metadata& metadata) {
    return metadata.texts("tokenizer.ggml.tokens").value_or(std::vector<std::string_view>());
  };
  const std::vector<std::string_view> ours = tokens_of(model);
  const std::vector<std::string_view> theirs = tokens_of(draft);
  const auto [our, their] = std::ranges::mismatch(ours, theirs);
  const auto same = static_cast<std::size_t>(our - ours.begin());
  const std::size_t longer = std::max(ours.size(), theirs.size());
  if (longer - same <= std::min<std::size_t>(longer / 8, 1024)) return std::nullopt;
  if (our == ours.end() || their == theirs.end()) {
    return fmt::format("the model has {}, and the draft {}", ours.size(), theirs.size());
  }
  return fmt::format("number {} is {} in the model, and {} in the draft", same, gguf::quote(*our), gguf::quote(*their));
}

}  // namespace snug::scheduler
