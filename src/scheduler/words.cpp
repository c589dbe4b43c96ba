#include "scheduler/words.h"

#include <functional>

namespace snug::scheduler {

// Structures travel as they lie in memory, and digests are made with the standard library's hash.
Greeting own_greeting() {
  const std::size_t layout = sizeof(plan::Share) + 3 * sizeof(plan::DevicePlan) + 5 * sizeof(plan::Gpu) +
                             7 * std::variant_size_v<Word> + std::hash<std::string_view>()("snug");
  return {fmt::format("snug {} ({:04x})", SNUG_VERSION, layout % 0x10000)};
}

std::optional<Loss> loss_in(const remote::Letter& letter, int patience_seconds) {
  using remote::Kind;
  if (letter.kind == Kind::silent) {
    return Loss{.cause = Cause::lost, .message = fmt::format("it has not answered for {} s", patience_seconds)};
  }
  if (letter.kind == Kind::ended || letter.kind == Kind::killed) {
    return Loss{.cause = letter.kind == Kind::killed ? Cause::killed_for_memory : Cause::killed,
                .message = fmt::format("its process {}", letter.body)};
  }
  // Only a short one can be a loss, and decoding the others twice would copy a file's bytes.
  if (letter.kind != Kind::word || letter.body.size() > 64 * KiB) return std::nullopt;
  Word word = decode_word(letter.body);
  auto* loss = std::get_if<Loss>(&word);
  return loss != nullptr ? std::optional(std::move(*loss)) : std::nullopt;
}

}  // namespace snug::scheduler
