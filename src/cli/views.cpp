#include "cli/views.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/bytes.h"
#include "cli/console.h"

namespace snug::cli {
namespace {

struct Share {
  std::string_view name;
  std::string_view glyph;  // differs for each, so that the bar reads without colour
  int colour = 0;          // its escape sequence's number
  Bytes bytes = 0;
  int cells = 0;
};

using Shares = std::array<Share, 5>;

// Every share that is not empty gets a cell, and the largest makes up the difference.
Shares shares_of(const plan::DevicePlan& device, int cells) {
  const Bytes whole = std::max({device.budget, device.total(), Bytes{1}});
  Shares shares = {{{"weights", "█", 34, device.weights},
                    {"KV cache", "▓", 32, device.kv},
                    {"scratch", "▒", 33, device.scratch},
                    {"overhead", "░", 35, device.overhead},
                    {"free", "·", 2, whole - device.total()}}};
  int spare = cells;
  for (Share& share : shares) {
    const double exact = cells * static_cast<double>(share.bytes) / static_cast<double>(whole);
    share.cells = share.bytes == 0 ? 0 : std::max(static_cast<int>(std::lround(exact)), 1);
    spare -= share.cells;
  }
  std::ranges::max_element(shares, {}, &Share::cells)->cells += spare;
  return shares;
}

std::string paint(const Share& share, int cells, Style style) {
  std::string text;
  for (int i = 0; i < cells; ++i) text += share.glyph;
  return style.colour ? fmt::format("\x1b[{}m{}\x1b[0m", share.colour, text) : text;
}

std::string counted(int count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_speed(double tokens_per_second) {
  return fmt::format("{:.{}f}", tokens_per_second, tokens_per_second < 1 ? 3 : 1);
}

std::string format_bandwidth(double bytes_per_second) {
  return bytes_per_second > 0 ? fmt::format("{:.1f} GB/s", bytes_per_second / 1e9) : "unknown";
}

std::string device_view(const plan::DevicePlan& device, Style style) {
  const Shares shares = shares_of(device, std::clamp(style.columns - 4, 20, 72));
  std::string text =
      printable(fmt::format("\n{}: {}, {} of {}, limited by {}\n  ", device.name, counted(device.layers, "layer"),
                            format_bytes(device.total()), format_bytes(device.budget), device.limited_by));
  for (const Share& share : shares) text += paint(share, share.cells, style);
  text += "\n";
  for (const Share& share : shares) {
    text += fmt::format("  {} {:<8} {:>10}\n", paint(share, 1, style), share.name, format_bytes(share.bytes));
  }
  return text;
}

std::string test_view(std::string_view name, int tokens, Speed speed) {
  if (tokens == 0) return "";
  return fmt::format("{:<12}{} ± {} tokens/s, over {}\n", name, format_speed(speed.mean), format_speed(speed.deviation),
                     counted(tokens, "token"));
}

}  // namespace

std::string plan_view(const graph::Graph& model, const plan::Plan& plan, Style style) {
  std::string text = fmt::format("Model    {}, {}\n", printable(model.family), counted(model.layers, "layer"));
  text += fmt::format("Context  {} (trained for {})", counted(plan.context, "token"), model.trained_context);
  if (plan.parallel > 1) text += fmt::format("; {} sequences share {}", plan.parallel, plan.kv_tokens);
  text += fmt::format("\nSpeed    about {} tokens/s at the start and {} when full, on {}\n",
                      format_speed(plan.start_tokens_per_second), format_speed(plan.tokens_per_second),
                      counted(plan.threads, "thread"));
  for (const plan::DevicePlan& device : plan.devices) text += device_view(device, style);
  return text;
}

std::string machine_view(const plan::Machine& machine) {
  const plan::Host& host = machine.host;
  std::string text = fmt::format("Memory     {}\n", format_bytes(host.memory));
  text += fmt::format("Available  {}, limited by {}\n", format_bytes(host.available), host.limited_by);
  if (host.swap > 0) text += fmt::format("Swap       {}, not counted\n", format_bytes(host.swap));
  text += fmt::format("Bandwidth  {}\n", format_bandwidth(host.bytes_per_second));
  text += fmt::format("Cores      {}\n", host.cores);
  return printable(text);
}

std::string bench_view(const BenchOptions& tests, const BenchResult& result) {
  const plan::Plan& plan = result.plan;
  return fmt::format("Setup       {}, {}, depth {}, {}\n{}{}Memory      {} at the peak, of {} planned\n",
                     counted(plan.threads, "thread"), counted(plan.parallel, "sequence"), tests.depth,
                     counted(tests.repeat, "run"), test_view("Prompt", tests.prompt, result.prompt),
                     test_view("Generation", tests.gen, result.gen), format_bytes(result.peak_bytes),
                     format_bytes(plan.devices.front().total()));
}

}  // namespace snug::cli
