#include "text/pre_tokenizers.h"

#include <algorithm>
#include <string>

#include "base/error.h"

namespace snug::text {
namespace {

// The patterns are written as in the models' tokenizer.json.
constexpr std::string_view gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr std::string_view cl100k = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view qwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                   R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view tekken = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
                                    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
                                    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view o200k =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr auto pre_tokenizers = std::to_array<PreTokenizer>({
    // Files from before the key existed, and those whose converter did not know the tokenizer: as in llama.cpp.
    {.name = "default", .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9][0-9][0-9]"}},
    {.name = "gpt-2", .patterns = {gpt2}},
    {.name = "phi-2", .patterns = {gpt2}},
    {.name = "smollm", .patterns = {R"(\p{N})", gpt2}},
    {.name = "llama-bpe", .patterns = {cl100k}, .ignore_merges = true, .wants_bos = true},
    {.name = "llama3", .patterns = {cl100k}, .ignore_merges = true, .wants_bos = true},
    {.name = "llama-v3", .patterns = {cl100k}, .ignore_merges = true, .wants_bos = true},
    {.name = "smaug-bpe", .patterns = {cl100k}, .ignore_merges = true},  // Llama 3's without BOS, as in SmolLM3
    {.name = "dbrx", .patterns = {cl100k}},                              // Phi-4
    {.name = "gpt-4o", .patterns = {o200k}},                             // Phi-4-mini
    {.name = "tekken", .patterns = {tekken}, .ignore_merges = true, .wants_bos = true},
    {.name = "pixtral", .patterns = {tekken}, .ignore_merges = true, .wants_bos = true},
    {.name = "qwen2", .patterns = {qwen2}, .nfc = true},
    {.name = "deepseek-r1-qwen", .patterns = {qwen2}, .nfc = true},
});

}  // namespace

const PreTokenizer& find_pre_tokenizer(std::string_view name) {
  const auto* found = std::ranges::find(pre_tokenizers, name.empty() ? "default" : name, &PreTokenizer::name);
  if (found != pre_tokenizers.end()) return *found;
  std::string known;
  for (const PreTokenizer& entry : pre_tokenizers) known.append(known.empty() ? "" : ", ").append(entry.name);
  fail("unknown pre-tokenizer {:?} in tokenizer.ggml.pre; the known ones are {}", name.substr(0, 80), known);
}

}  // namespace snug::text
