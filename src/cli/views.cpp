#include "cli/views.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/bytes.h"
#include "cli/console.h"
#include "plan/cards.h"
#include "plan/spread.h"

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

std::string format_bandwidth(double bytes_per_second) {
  return bytes_per_second > 0 ? fmt::format("{:.1f} GB/s", bytes_per_second / 1e9) : "unknown";
}

std::string layers_view(const graph::Graph& model, int layers, int expert_layers) {
  const bool experts = std::ranges::count(model.stages, graph::StageKind::experts, &graph::Stage::kind) > 0;
  if (!experts || layers == expert_layers) return counted(layers, "layer");
  return fmt::format("the attention of {} and the experts of {}", counted(layers, "layer"), expert_layers);
}

std::string disk_view(const plan::Plan& plan, const plan::DevicePlan& disk) {
  std::string text = fmt::format("\ndisk: {} of weights", format_bytes(disk.weights));
  if (!plan.pages) text += ", none of which slows a token";
  if (disk.start.weights == 0) return text + "\n  At the start: none\n";
  if (disk.start.weights == disk.weights) return text + "\n";
  return text + fmt::format("\n  At the start: {}\n", format_bytes(disk.start.weights));
}

std::string device_view(const graph::Graph& model, const plan::DevicePlan& device, Style style) {
  const Shares shares = shares_of(device, std::clamp(style.columns - 4, 20, 72));
  const std::string name = device.id.empty() ? device.name : fmt::format("{} ({})", device.id, device.name);
  std::string text = printable(fmt::format(
      "\n{}: {}, {} of {}, limited by {}\n  ", name, layers_view(model, device.layers, device.expert_layers),
      format_bytes(device.total()), format_bytes(device.budget), device.limited_by));
  for (const Share& share : shares) text += paint(share, share.cells, style);
  text += "\n";
  for (const Share& share : shares) {
    text += fmt::format("  {} {:<8} {:>10}\n", paint(share, 1, style), share.name, format_bytes(share.bytes));
  }
  if (device.start.weights != device.weights || device.start.layers != device.layers) {
    text += fmt::format("  At the start: {}, with {} of weights\n",
                        layers_view(model, device.start.layers, device.start.expert_layers),
                        format_bytes(device.start.weights));
  }
  return text;
}

std::string speed_view(const graph::Graph& model, const plan::Plan& plan) {
  const std::string threads = counted(plan.threads, "thread");
  if (model.purpose == graph::Purpose::scores)
    return fmt::format("Gives    scores of pairs of texts, on {}\n", threads);
  if (model.purpose == graph::Purpose::embeddings) {
    return fmt::format("Gives    embeddings of {} numbers, on {}\n", model[model.pooled].width, threads);
  }
  return fmt::format("Speed    about {} tokens/s at the start and {} when full, on {}\n",
                     format_speed(plan.start_tokens_per_second), format_speed(plan.tokens_per_second), threads);
}

std::string prompts_view(const plan::Plan& plan) {
  std::string text = fmt::format("Prompts  in batches of {}", plan.batch_tokens);
  if (plan::is_spread(plan)) {
    text = fmt::format("Prompts  in parcels of up to {}, on {} hosts at once", plan.spread->parcel_tokens,
                       plan.spread->shares.size() + 1);
  }
  if (plan.borrowing.device != 0) {
    text += printable(fmt::format("; from {} tokens, {} multiplies the CPU's weights too", plan.borrowing.from_tokens,
                                  plan.devices[plan.borrowing.device].id));
  }
  return text + "\n";
}

std::string devices_view(const graph::Graph& model, const plan::Plan& plan, Style style) {
  std::string text;
  for (const plan::DevicePlan& device : plan.devices) {
    text += device.kind == plan::DeviceKind::disk ? disk_view(plan, device) : device_view(model, device, style);
  }
  return text;
}

std::string hosts_view(const graph::Graph& model, const plan::Plan& plan, Style style) {
  std::string text;
  if (plan::is_spread(plan))
    text = fmt::format("\n== This host: {} and the head\n", plan::layers_in_words(plan.spread->own));
  text += devices_view(model, plan, style);
  if (!plan.spread) return text;
  for (const plan::Share& share : plan.spread->shares) {
    text += printable(fmt::format("\n== {}: {}, on {}, over a link of {:.3g} Gbit/s\n", share.contact.name,
                                  plan::layers_in_words(share.layers), counted(share.plan.threads, "thread"),
                                  share.link.bytes_per_second * 8e-9));
    text += devices_view(model, share.plan, style);
  }
  for (const auto& [name, reason] : plan.spread->left_out)
    text += printable(fmt::format("\n== {} is left out: {}\n", name, reason));
  return text;
}

std::string alternatives_view(std::span<const plan::Alternative> alternatives) {
  std::string text = alternatives.empty() ? "" : "\nFaster with the context full:\n";
  for (const auto& [flags, plan] : alternatives) {
    text += fmt::format("  {:<28} {} tokens/s", flags, format_speed(plan.tokens_per_second));
    if (const int layers = plan::layers_on_cards(plan); layers > 0)
      text += ", " + counted(layers, "layer") + " on GPUs";
    text += "\n";
  }
  return text;
}

std::string card_view(const plan::Machine& machine, std::size_t index) {
  const plan::Gpu& gpu = machine.gpus[index];
  std::string text = fmt::format("\n{:<10} {}\n", plan::card_id(machine, index), gpu.name);
  text += fmt::format("Memory     {}, {} free{}\n", format_bytes(gpu.memory), format_bytes(gpu.free),
                      gpu.shares_host_memory ? ", shared with the host" : "");
  if (gpu.largest_buffer() < gpu.memory)
    text += fmt::format("Buffers    up to {}\n", format_bytes(gpu.largest_buffer()));
  if (gpu.ceiling) text += fmt::format("Ceiling    {}, after a recent failure\n", format_bytes(*gpu.ceiling));
  text += fmt::format("Bandwidth  {}\n", format_bandwidth(gpu.bytes_per_second));
  return text + fmt::format("Link       {}\n", format_bandwidth(gpu.link_bytes_per_second));
}

}  // namespace

std::string counted(int count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_speed(double tokens_per_second) {
  return fmt::format("{:.{}f}", tokens_per_second, tokens_per_second < 1 ? 3 : 1);
}

std::string plan_view(const graph::Graph& model, const plan::Plan& plan,
                      std::span<const plan::Alternative> alternatives, Style style) {
  std::string text = fmt::format("Model    {}, {}\n", printable(model.family), counted(model.layers, "layer"));
  text += fmt::format("Context  {} (trained for {})", counted(plan.context, "token"), model.trained_context);
  if (plan.parallel > 1) text += fmt::format("; {} sequences share {}", plan.parallel, plan.kv_tokens);
  if (plan.kv_type != gguf::Type::f16) text += fmt::format("; cached in {}", gguf::info(plan.kv_type).name);
  text += fmt::format("\n{}{}", speed_view(model, plan), prompts_view(plan));
  return text + hosts_view(model, plan, style) + alternatives_view(alternatives);
}

std::string machine_view(const plan::Machine& machine) {
  const plan::Host& host = machine.host;
  std::string text = fmt::format("Memory     {}\n", format_bytes(host.memory));
  text += fmt::format("Available  {}, limited by {}\n", format_bytes(host.available), host.limited_by);
  if (host.swap > 0) text += fmt::format("Swap       {}, not counted\n", format_bytes(host.swap));
  text += fmt::format("Bandwidth  {}\n", format_bandwidth(host.bytes_per_second));
  text += fmt::format("Cores      {}\n", host.cores);
  text += fmt::format("Disk       {}\n", format_bandwidth(machine.disk.bytes_per_second));
  if (machine.gpus.empty()) text += "GPUs       none\n";
  for (std::size_t index = 0; index < machine.gpus.size(); ++index) text += card_view(machine, index);
  return printable(text);
}

std::string perplexity_view(const Perplexity& result) {
  return fmt::format("Perplexity  {:.4f} ± {:.4f}\nScored      {} tokens, in {} of {}\n", result.value, result.error,
                     result.scored_tokens, counted(result.chunks, "chunk"), result.plan.context);
}

}  // namespace snug::cli
