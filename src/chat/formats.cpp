#include "chat/formats.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace snug::chat {
namespace {

template <typename Format>
const Format& named(std::span<const Format> formats, std::string_view name) {
  const auto found = std::ranges::find(formats, name, &Format::name);
  SNUG_ASSERT(found != formats.end());
  return *found;
}

}  // namespace

std::span<const CallFormat> call_formats() {
  static const std::vector<CallFormat> formats = {
      {.name = "harmony", .signature = harmony::channel, .syntax = Syntax::harmony, .close = std::string(harmony::end)},
      {.name = "qwen-xml",
       .signature = "<parameter=",
       .syntax = Syntax::tags,
       .open = "<tool_call>",
       .close = "</tool_call>",
       .before = "\n<function=",
       .between = ">\n",
       .after = "</function>\n",
       .key_open = "<parameter=",
       .key_close = ">",
       .value_open = "\n",
       .value_close = "\n</parameter>\n"},
      {.name = "glm",
       .signature = "<arg_key>",
       .syntax = Syntax::tags,
       .open = "<tool_call>",
       .close = "</tool_call>",
       .between = "\n",
       .key_open = "<arg_key>",
       .key_close = "</arg_key>",
       .value_open = "\n<arg_value>",
       .value_close = "</arg_value>\n"},
      {.name = "hermes", .signature = "<tool_call>", .open = "<tool_call>", .close = "</tool_call>"},
      {.name = "mistral-args",
       .signature = "[ARGS]",
       .syntax = Syntax::named,
       .open = "[TOOL_CALLS]",
       .between = "[ARGS]",
       .short_ids = true},
      {.name = "mistral", .signature = "[TOOL_CALLS]", .open = "[TOOL_CALLS]", .listed = true, .short_ids = true},
      {.name = "deepseek-v3",
       .signature = "```json",
       .syntax = Syntax::named,
       .open = "<｜tool▁calls▁begin｜>",
       .close = "<｜tool▁calls▁end｜>",
       .listed = true,
       .before = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
       .between = "\n```json\n",
       .after = "\n```<｜tool▁call▁end｜>"},
      {.name = "deepseek-v3.1",
       .signature = "<｜tool▁calls▁begin｜>",
       .syntax = Syntax::named,
       .open = "<｜tool▁calls▁begin｜>",
       .close = "<｜tool▁calls▁end｜>",
       .listed = true,
       .before = "<｜tool▁call▁begin｜>",
       .between = "<｜tool▁sep｜>",
       .after = "<｜tool▁call▁end｜>"},
      {.name = "phi",
       .signature = "<|/tool|>",
       .open = "<|tool_call|>",
       .close = "<|/tool_call|>",
       .listed = true,
       .other_open = "functools"},
      {.name = "granite", .signature = "<|tool_call|>", .open = "<|tool_call|>", .listed = true},
      {.name = "olmo",
       .signature = "<function_calls>",
       .syntax = Syntax::python,
       .open = "<function_calls>",
       .close = "</function_calls>",
       .listed = true,
       .between = "(",
       .after = ")",
       .key_close = "="},
      {.name = "gemma",
       .signature = "<|tool_call>",
       .syntax = Syntax::gemma,
       .open = "<|tool_call>",
       .close = "<tool_call|>",
       .before = "call:",
       .between = "{",
       .after = "}",
       .key_close = ":",
       .value_open = "<|\"|>",
       .value_close = "<|\"|>"},
      {.name = "functiongemma",
       .signature = "<start_function_call>",
       .syntax = Syntax::gemma,
       .open = "<start_function_call>",
       .close = "<end_function_call>",
       .before = "call:",
       .between = "{",
       .after = "}",
       .key_close = ":",
       .value_open = "<escape>",
       .value_close = "<escape>"},
      {.name = "llama", .signature = "<|python_tag|>", .arguments_key = "parameters", .other_open = "<|python_tag|>"},
  };
  return formats;
}

std::span<const ReasoningFormat> reasoning_formats() {
  static constexpr auto formats = std::to_array<ReasoningFormat>({
      {"harmony", harmony::channel, "<|channel|>analysis<|message|>", harmony::end},
      {"granite", "<think></think> and", "<think>", "</think>", "<response>", "</response>"},
      {"think", "<think>", "<think>", "</think>"},
      {"think", "</think>", "<think>", "</think>"},
      {"mistral", "[THINK]", "[THINK]", "[/THINK]"},
      {"gemma", "<|channel>", "<|channel>thought", "<channel|>"},
  });
  return formats;
}

const CallFormat& call_format(std::string_view name) { return named(call_formats(), name); }
const ReasoningFormat& reasoning_format(std::string_view name) { return named(reasoning_formats(), name); }

std::vector<std::string_view> Dialect::markers() const {
  std::vector<std::string_view> all;
  if (calls) {
    all = {calls->open,     calls->close,     calls->before,     calls->between,     calls->after,
           calls->key_open, calls->key_close, calls->value_open, calls->value_close, calls->other_open};
    if (calls->short_ids) all.insert(all.end(), {mistral_call_id, call_format("mistral-args").between});
  }
  if (has_channels()) all.insert(all.end(), {harmony::next_message, harmony::constrain});
  if (reasoning) all.insert(all.end(), {reasoning->open, reasoning->close});
  return all;
}

}  // namespace snug::chat
