#include "gguf/foreign.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "base/strings.h"
#include "gguf/quote.h"

namespace snug::gguf {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view how_to_get =
    "get a GGUF of the model, or let snug convert its safetensors repository: snug pull hf.co/OWNER/REPO";

constexpr auto old_formats = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"lmgg", "GGML"}, {"fmgg", "GGMF"}, {"tjgg", "GGJT"}, {"algg", "GGLA"}});

bool is_web_page(std::string_view start) {
  const std::string text = lower_case(start);
  return text.find("<!doctype html") != std::string::npos || text.find("<html") != std::string::npos;
}

// A 64-bit length, then JSON.
bool is_safetensors(std::string_view start) { return start.size() > 9 && start.substr(4, 5) == "\0\0\0\0{"sv; }

bool is_pickle(std::string_view start) {
  return start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

}  // namespace

std::string describe_foreign(std::string_view start) {
  if (start.empty()) return "the file is empty: download it again";
  for (const auto& [signature, name] : old_formats) {
    if (start.starts_with(signature)) {
      return fmt::format(
          "the file is in the old {} format, which GGUF replaced. Convert it with llama.cpp's "
          "convert_llama_ggml_to_gguf.py, {}",
          name, how_to_get);
    }
  }
  if (start.starts_with("version https://git-lfs")) {
    return "the file is a Git LFS pointer, not the model: run `git lfs pull` in its repository";
  }
  if (is_safetensors(start)) {
    return "the file is in the safetensors format: give snug the folder that holds it and its config.json";
  }
  if (is_web_page(start)) {
    return "the file is an HTML page, not a model: download it from the file's own link (on Hugging Face, the one "
           "with /resolve/ in place of /blob/)";
  }
  if (start.starts_with("PK\x03\x04")) {
    return fmt::format("the file is a ZIP archive, such as a PyTorch checkpoint: {}", how_to_get);
  }
  if (is_pickle(start)) return fmt::format("the file is a Python pickle, such as a PyTorch checkpoint: {}", how_to_get);
  return fmt::format("the file is not a GGUF model: it starts with {}", quote(start.substr(0, 8)));
}

}  // namespace snug::gguf
