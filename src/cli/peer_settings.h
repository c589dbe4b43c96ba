// What people who come from llama-server and Ollama already have in their scripts.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace snug::cli {

// The command line with llama-server's flags respelled. Those that snug has no use for go to `without_effect`.
std::vector<std::string> with_snug_flags(std::span<const std::string> words, std::vector<std::string>& without_effect);

// For the other commands, which do not take llama.cpp's spellings: a line for each among `words` that has a match.
std::string advice_on_flags(std::span<const std::string> words, const std::function<bool(std::string_view)>& has_flag);

// Without quotes and blanks. Empty if the variable is null or unset, or has the value by which Ollama means "choose".
std::string_view peer_value(const char* variable);

// Those of Ollama's variables that are set, and that snug has no use for.
std::vector<std::string> variables_without_effect();

}  // namespace snug::cli
