#include "text/pre_tokenizers.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/strings.h"

namespace snug::text {
namespace {

// The patterns are those of the models' tokenizer.json.
constexpr std::string_view gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr std::string_view cl100k = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view qwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                   R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view qwen35 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view tekken = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
                                    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
                                    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view o200k =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The letters of o200k without Han. PCRE2 cannot intersect classes, so these list all that they leave out.
#define SNUG_UPPER R"([^\p{sc:Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])"
#define SNUG_LOWER R"([^\p{sc:Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])"
constexpr std::string_view kimi =
    R"(\p{sc:Han}+|[^\r\n\p{L}\p{N}]?)" SNUG_UPPER "*" SNUG_LOWER R"(+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?)" SNUG_UPPER "+" SNUG_LOWER R"(*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// DeepSeek lists its letters, which are those that have a case but for a few ranges.
constexpr std::string_view deepseek_letters =
    R"(\s?[^\P{L&}\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c8f}\x{2d00}-\x{2d2d}\x{a790}-\x{ab68})"
    R"(\x{10570}-\x{105bc}\x{10d50}-\x{10d85}\x{16e40}-\x{1dfff}]+)";
constexpr std::string_view deepseek_marks =
    R"(\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+)";
constexpr std::string_view last_spaces = R"(\s+(*SKIP)$)";  // without the skip, a long run would take quadratic time
constexpr std::string_view deepseek_scripts = R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)";
constexpr std::string_view deepseek_v3 = R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
                                         R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr auto pre_tokenizers = std::to_array<PreTokenizer>({
    // Files from before the key existed, and those whose converter did not know the tokenizer: as in llama.cpp.
    {.name = "default", .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9][0-9][0-9]"}},
    {.name = "gpt-2", .patterns = {gpt2}},
    {.name = "phi-2", .patterns = {gpt2}},
    {.name = "smollm", .patterns = {R"(\p{N})", gpt2}},
    {.name = "refact", .patterns = {R"(\p{N})", gpt2}},  // Granite 3
    {.name = "starcoder", .patterns = {R"(\p{N})", gpt2}},
    {.name = "olmo", .patterns = {gpt2}, .nfc = true},
    {.name = "llama-bpe", .patterns = {cl100k}, .ignore_merges = true, .wants_bos = true},
    {.name = "llama3", .patterns = {cl100k}, .ignore_merges = true, .wants_bos = true},
    {.name = "llama-v3", .patterns = {cl100k}, .ignore_merges = true, .wants_bos = true},
    {.name = "falcon3", .patterns = {cl100k}, .ignore_merges = true, .wants_bos = true},
    {.name = "smaug-bpe", .patterns = {cl100k}, .ignore_merges = true},  // Llama 3's without BOS, as in SmolLM3
    {.name = "dbrx", .patterns = {cl100k}},                              // Phi-4, OLMo 2 and 3, Granite 4
    {.name = "glm4", .patterns = {cl100k}},
    {.name = "chatglm-bpe", .patterns = {cl100k}},
    {.name = "gpt-4o", .patterns = {o200k}},  // Phi-4-mini, gpt-oss
    {.name = "kimi-k2", .patterns = {kimi}},
    {.name = "tekken", .patterns = {tekken}, .ignore_merges = true, .wants_bos = true},
    {.name = "pixtral", .patterns = {tekken}, .ignore_merges = true, .wants_bos = true},
    {.name = "qwen2", .patterns = {qwen2}, .nfc = true},
    {.name = "deepseek-r1-qwen", .patterns = {qwen2}, .nfc = true},
    {.name = "qwen35", .patterns = {qwen35}, .nfc = true},
    {.name = "deepseek-llm",
     .patterns = {R"([\r\n])", deepseek_letters, deepseek_marks, last_spaces, deepseek_scripts, R"(\p{N}+)"}},
    {.name = "deepseek-coder", .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepseek_scripts, R"(\p{N})"}},
    {.name = "deepseek-v3", .patterns = {R"(\p{N}{1,3})", R"([\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+)", deepseek_v3}},
});

// Ollama's converter often writes "default", since its engine knows the pattern by the family.
std::string_view name_in(const gguf::Metadata& metadata) {
  const std::string_view name = metadata.text("tokenizer.ggml.pre").value_or("");
  if (!name.empty() && name != "default") return name;
  const std::string_view family = metadata.text("general.architecture").value_or("");
  if (family == "gptoss" || family == "gpt-oss") return "gpt-4o";
  if (family == "olmo2" || family == "olmo3") return "dbrx";
  if (family == "glm4moelite") return "glm4";
  if (family == "qwen3next" || family == "qwen25vl") return "qwen2";
  // Some of its Llama 3 files are older than the key.
  const auto tokens = metadata.texts("tokenizer.ggml.tokens").value_or(std::vector<std::string_view>());
  return family == "llama" && std::ranges::count(tokens, "<|start_header_id|>") > 0 ? "llama-bpe" : "default";
}

}  // namespace

const PreTokenizer& find_pre_tokenizer(const gguf::Metadata& metadata) {
  const std::string_view name = name_in(metadata);
  const auto* found = std::ranges::find(pre_tokenizers, name, &PreTokenizer::name);
  if (found != pre_tokenizers.end()) return *found;
  fail("unknown pre-tokenizer {:?} in tokenizer.ggml.pre; the known ones are {}", name.substr(0, 80),
       comma_separated(pre_tokenizers, &PreTokenizer::name));
}

}  // namespace snug::text
