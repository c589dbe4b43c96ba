#include "backends/gpu/ggml/pass_inputs.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace snug::gpu {
namespace {

using backends::page_tokens;

std::span<const int> pages_seen(const graph::Run& run, const backends::PageTable& pages) {
  return pages.pages(run.sequence).first(divide_up(run.first_position + run.rows, page_tokens));
}

template <class Number>
void store(std::byte* array, std::size_t index, Number number) {
  std::memcpy(array + sizeof(Number) * index, &number, sizeof(Number));
}

// One page's part of a mask's row, by how many of its cells are visible: zeros, and then F16's minus infinity.
const std::uint16_t* mask_of_page(int visible) {
  static constexpr auto window = [] {
    std::array<std::uint16_t, 2 * page_tokens> halves{};
    std::fill(halves.begin() + page_tokens, halves.end(), 0xfc00);
    return halves;
  }();
  return &window[page_tokens - std::clamp(visible, 0, page_tokens)];
}

}  // namespace

PassShape shape_of(const graph::Batch& batch, const backends::PageTable& pages) {
  int last_page = 0;
  for (const graph::Run& run : batch.runs) {
    for (const int page : pages_seen(run, pages)) last_page = std::max(last_page, page);
  }
  return {static_cast<int>(batch.tokens.size()), static_cast<int>(batch.output_rows.size()),
          round_up((last_page + 1) * page_tokens, cell_step)};
}

PassInputs::PassInputs(Device& device, const Footprint& footprint, int capacity)
    : layout_(footprint.inputs()),
      buffer_(device.allocate(footprint.input_bytes(capacity), GGML_BACKEND_BUFFER_USAGE_COMPUTE)) {}

void PassInputs::send(const graph::Batch& batch, const backends::PageTable& pages, std::span<const float> rope_divisors,
                      Transfers& transfers) {
  next_.assign(batch.output_rows.begin(), batch.output_rows.end());
  for (const graph::Run& run : batch.runs) {
    const std::span<const int> seen = pages_seen(run, pages);
    next_.insert(next_.end(), {-1, run.first_position, run.rows});
    next_.insert(next_.end(), seen.begin(), seen.end());
  }
  if (next_ == sent_) return;
  std::swap(next_, sent_);

  std::byte* room = transfers.room_for(start(), layout_.mask);
  std::ranges::copy(std::as_bytes(rope_divisors), room + layout_.rope_divisors);
  std::ranges::copy(std::as_bytes(batch.output_rows), room + layout_.output_rows);
  for (const graph::Run& run : batch.runs) {
    for (int i = 0; i < run.rows; ++i) {
      store<std::int32_t>(room + layout_.positions, run.first_row + i, run.first_position + i);
      store<std::int64_t>(room + layout_.cells, run.first_row + i, pages.cell(run.sequence, run.first_position + i));
    }
  }
  send_mask(batch, pages, transfers);
}

void PassInputs::send_mask(const graph::Batch& batch, const backends::PageTable& pages, Transfers& transfers) {
  constexpr Bytes page_bytes = sizeof(std::uint16_t) * page_tokens;
  const int page_count = shape_of(batch, pages).cells / page_tokens;
  Bytes offset = layout_.mask;
  for (const graph::Run& run : batch.runs) {
    first_positions_.assign(page_count, std::numeric_limits<int>::max());
    const std::span<const int> seen = pages_seen(run, pages);
    for (int i = 0; i < std::ssize(seen); ++i) first_positions_[seen[i]] = i * page_tokens;
    for (int position = run.first_position; position < run.first_position + run.rows; ++position) {
      for (const int first : first_positions_) {
        std::memcpy(transfers.room_for(start() + offset, page_bytes), mask_of_page(position + 1 - first), page_bytes);
        offset += page_bytes;
      }
    }
  }
}

void PassInputs::send_blank(PassShape shape, Transfers& transfers) {
  sent_.clear();
  buffer_->fill(0);
  std::byte* room = transfers.room_for(start(), layout_.mask);
  std::memset(room, 0, layout_.mask);
  for (Bytes at = layout_.rope_divisors; at < layout_.positions; at += sizeof(float)) store(room + at, 0, 1.0F);
  for (int row = 0; row < shape.tokens; ++row) store<std::int64_t>(room + layout_.cells, row, row % shape.cells);
}

std::vector<float> rope_divisors(const graph::Graph& model, int context, const backends::HostData& host) {
  std::vector<float> result;
  for (const graph::Node* node : ropes_of(model)) {
    const auto* rope = &std::get<graph::RopeAngles>(node->operation);
    const auto& weight = rope->long_divisors && context > rope->short_context ? rope->long_divisors : rope->divisors;
    for (std::size_t pair = 0; pair < rope->frequencies.size(); ++pair) {
      result.push_back((weight ? host.vector(*weight)[pair] : 1) / rope->frequencies[pair]);
    }
    result.resize(round_up(result.size(), divisors_per_rope), 1);
  }
  return result;
}

}  // namespace snug::gpu
