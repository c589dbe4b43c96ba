#include "plan/speed.h"

#include <algorithm>
#include <cmath>

#include "backends/page_table.h"
#include "plan/budget.h"
#include "plan/calibration.h"

namespace snug::plan {
namespace {

using namespace calibration;

// A day for a stage is as bad as for ever, and many such still add up without overflow.
Nanoseconds from_seconds(double seconds) { return std::llround(std::min(seconds, 86400.0) * 1e9); }

double kv_bytes(const Load& load, int context, int window) {
  return (static_cast<double>(load.kv.page) * context +
          static_cast<double>(load.kv.window_page) * std::min(context, window)) /
         backends::page_tokens;
}

// Close to 1 + 1/2 + ... + 1/n, and 0 for none.
double harmonic(double n) { return std::log1p(1.78 * n); }

double peak(const Host& host, int threads) {
  if (host.multiply_adds_per_second == 0) return HUGE_VAL;
  return host.multiply_adds_per_second * std::min(static_cast<double>(threads) / host.cores, 1.0);
}

}  // namespace

double batch_multiply_adds_per_second(const Sizes& sizes, const Host& host, double cores) {
  if (host.multiply_adds_per_second == 0) return unknown_multiply_adds_per_core_second * cores;
  const bool mostly_floats = sizes.bytes_per_weight() > 1.5;
  return host.multiply_adds_per_second * cores / host.cores / (mostly_floats ? batch_float_work : batch_quantized_work);
}

double batch_multiply_adds_per_second(const Gpu& gpu) {
  return gpu.multiply_adds_per_second > 0 ? gpu.multiply_adds_per_second
                                          : gpu.bytes_per_second * unknown_multiply_adds_per_byte;
}

Speed::Speed(const Sizes& sizes, const Machine& machine, int threads)
    : sizes_(&sizes),
      host_bytes_per_second_(machine.host.bytes_per_second),
      host_multiply_adds_per_second_(
          batch_multiply_adds_per_second(sizes, machine.host, std::min(threads, std::max(machine.host.cores, 1)))),
      disk_bytes_per_second_(machine.disk.bytes_per_second > 0 ? machine.disk.bytes_per_second
                                                               : unknown_disk_bytes_per_second),
      weight_bytes_per_second_(std::min(host_bytes_per_second_ * weight_efficiency,
                                        peak(machine.host, threads) / sizes.work_per_weight_byte())),
      kv_bytes_per_second_(
          std::min(host_bytes_per_second_ * kv_efficiency, peak(machine.host, threads) / sizes.work_per_kv_byte())) {}

double Speed::hit_rate(double cached_share) const {
  const double zipf = harmonic(cached_share * sizes_->experts()) / harmonic(sizes_->experts());
  return std::lerp(cached_share, zipf, routing_skew);
}

double Speed::host_seconds(const Load& load, Bytes resident, int context) const {
  const double disk = disk_bytes_per_second_ * disk_efficiency;
  const auto streamed = static_cast<double>(left_of(load.dense, resident));
  const double of_experts = static_cast<double>(load.experts) * sizes_->used_experts_share();
  const double weights = static_cast<double>(load.dense) + (streamed_byte_cost - 1) * streamed + of_experts;
  const double computing =
      weights / weight_bytes_per_second_ + kv_bytes(load, context, sizes_->window()) / kv_bytes_per_second_;

  // Dense weights are read ahead of the computing, but an expert only once the router has named it.
  const Bytes cached = left_of(resident, load.dense);
  const double missed =
      cached >= load.experts ? 0 : 1 - hit_rate(static_cast<double>(cached) / static_cast<double>(load.experts));
  return std::max(computing, streamed / disk) + missed * of_experts / disk;
}

Nanoseconds Speed::card_time(std::size_t stage, double bytes_per_second, int context) const {
  const Load& load = sizes_->of_stage(stage);
  const double bytes = static_cast<double>(load.dense) +
                       static_cast<double>(load.experts) * sizes_->used_experts_share() +
                       kv_bytes(load, context, sizes_->window());
  return from_seconds(bytes / (bytes_per_second * card_efficiency));
}

Nanoseconds Speed::launch_time() { return from_seconds(card_stage_seconds); }

Nanoseconds Speed::crossing_time() { return from_seconds(crossing_seconds); }

std::optional<int> Speed::borrowing_tokens(const Gpu& gpu) const {
  const double link = gpu.link_bytes_per_second > 0 ? gpu.link_bytes_per_second : unknown_link_bytes_per_second;
  const double multiply_adds = batch_multiply_adds_per_second(gpu);
  if (multiply_adds < least_borrowing_lead * host_multiply_adds_per_second_) return std::nullopt;
  // For each weight. The host reads and writes it once, to put it back into the file's order.
  const double sending = sizes_->bytes_per_weight() * (1 / link + 2 / host_bytes_per_second_);
  const double saved_by_token = 1 / host_multiply_adds_per_second_ - 1 / multiply_adds;
  return static_cast<int>(std::clamp<double>(std::ceil(sending / saved_by_token), least_borrowing_tokens, max_context));
}

}  // namespace snug::plan
