#include "cli/peer_settings.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cli/environment.h"
#include "http/address.h"

namespace snug::cli {
namespace {

struct Respelling {
  std::string_view theirs;  // with spaces between
  std::string_view ours;
  std::string_view defaults;  // values that leave the choice to the program
  std::string_view prefix;    // of the value
};

constexpr auto respellings = std::to_array<Respelling>({
    {"-c --ctx-size", "--ctx", "0"},
    {"-ngl --n-gpu-layers --gpu-layers", "--gpu-layers", "auto all -2"},
    {"-np --parallel", "--parallel", "-1"},
    {"-t --threads", "--threads", "-1 0"},
    {"-ctk --cache-type-k -ctv --cache-type-v", "--kv-type"},
    {"-dev --device", "--devices"},
    {"-hf -hfr --hf-repo", "--model", "", "hf.co/"},
    {"-mm", "--mmproj"},
    {"-md --model-draft --spec-draft-model", "--draft"},
    {"--draft-max --spec-draft-n-max", "--draft-tokens"},
    {"--predict --n-predict", "--max-tokens"},
    {"--temperature", "--temp"},
    {"-s", "--seed"},
    {"-to", "--timeout"},
});

// snug does these always, or decides them itself.
constexpr std::string_view needless_switches =
    "--jinja --embedding --embeddings --rerank --reranking --metrics --slots -cb --cont-batching --mlock --mmap "
    "--no-mmap --no-warmup --webui --no-context-shift -kvu --kv-unified --cache-prompt --swa-full -v --verbose "
    "--log-timestamps --log-prefix -cmoe --cpu-moe -fa --flash-attn";
constexpr std::string_view needless_values =
    "-b --batch-size -ub --ubatch-size -tb --threads-batch --threads-http --cache-reuse -cram --cache-ram -sm "
    "--split-mode -ts --tensor-split -mg --main-gpu -ncmoe --n-cpu-moe -fit --fit -ngld --gpu-layers-draft --draft-min "
    "--numa --prio --keep";

bool is_among(std::string_view word, std::string_view words) {
  return !word.empty() && fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

}  // namespace

std::vector<std::string> with_snug_flags(std::span<const std::string> words, std::vector<std::string>& without_effect) {
  std::vector<std::string> result;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const std::string flag = word.substr(0, word.find('='));
    const auto value = [&] {
      if (flag != word) return word.substr(flag.size() + 1);
      if (++i == words.size()) fail(Failure::usage, "{} needs a value", flag);
      return words[i];
    };
    const auto* known = std::ranges::find_if(respellings, [&](const auto& one) { return is_among(flag, one.theirs); });
    if (word == "--lora-scaled" && i + 2 < words.size() && words[i + 1].find(':') == std::string::npos) {
      result.push_back(fmt::format("{}={}:{}", word, words[i + 1], words[i + 2]));  // its older form
      i += 2;
    } else if (known != respellings.end()) {
      const std::string text = value();
      if (!is_among(text, known->defaults)) result.push_back(fmt::format("{}={}{}", known->ours, known->prefix, text));
    } else if (is_among(flag, needless_switches) || is_among(flag, needless_values)) {
      // Flash attention's value has become optional.
      const bool has_value = is_among(flag, needless_values) ||
                             (i + 1 < words.size() && is_among(words[i + 1], "on off auto 1 0 true false"));
      if (has_value) value();
      without_effect.push_back(flag);
    } else {
      result.push_back(word);
    }
  }
  return result;
}

std::string advice_on_flags(std::span<const std::string> words, const std::function<bool(std::string_view)>& has_flag) {
  std::string advice;
  for (const std::string& word : words) {
    const std::string flag = word.substr(0, word.find('='));
    for (const Respelling& one : respellings) {
      if (is_among(flag, one.theirs) && flag != one.ours && has_flag(one.ours)) {
        advice += fmt::format("\nFor {}, use {}", flag, one.ours);
      }
    }
  }
  return advice;
}

std::string_view peer_value(const char* variable) {
  if (variable == nullptr) return "";
  const std::string_view value = http::unquoted(environment_value(variable));
  if (value == "0" && is_among(variable, "OLLAMA_CONTEXT_LENGTH OLLAMA_NUM_PARALLEL OLLAMA_MAX_LOADED_MODELS"))
    return "";
  return value;
}

std::vector<std::string> variables_without_effect() {
  std::vector<std::string> names;
  for (const char* name : {"OLLAMA_FLASH_ATTENTION", "OLLAMA_GPU_OVERHEAD", "OLLAMA_NOPRUNE", "OLLAMA_SCHED_SPREAD",
                           "OLLAMA_DEBUG", "OLLAMA_LLM_LIBRARY", "OLLAMA_NEW_ENGINE", "OLLAMA_MULTIUSER_CACHE",
                           "OLLAMA_VULKAN", "OLLAMA_REMOTES", "OLLAMA_NO_CLOUD"}) {
    if (!peer_value(name).empty()) names.emplace_back(name);
  }
  return names;
}

}  // namespace snug::cli
