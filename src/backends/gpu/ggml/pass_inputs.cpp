#include "backends/gpu/ggml/pass_inputs.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <limits>
#include <utility>

namespace snug::gpu {
namespace {

using backends::page_tokens;

// The pages that a run's tokens see, and the position at which the first of them starts.
struct Seen {
  std::span<const int> pages;
  int start = 0;
};

Seen seen_by(const graph::Run& run, const backends::Pages& pages, int window) {
  const int first = window > 0 ? std::max(run.first_position + 1 - window, 0) / page_tokens : 0;
  const int end = backends::pages_for(run.first_position + run.rows);
  return {pages.pages(run.sequence).subspan(first, end - first), first * page_tokens};
}

int cells_seen(const graph::Batch& batch, const backends::Pages& pages, int window) {
  int last_page = 0;
  for (const graph::Run& run : batch.runs)
    last_page = std::max(last_page, std::ranges::max(seen_by(run, pages, window).pages));
  return round_up((last_page + 1) * page_tokens, cell_step);
}

template <class Number>
void store(std::byte* array, std::size_t index, Number number) {
  std::memcpy(array + sizeof(Number) * index, &number, sizeof(Number));
}

graph::Sight sight_of(const graph::Batch& batch, const graph::Run& run, int position) {
  if (batch.sights.empty()) return {.coordinates = {position, position, position}, .last_seen = position};
  return batch.sights[run.first_row + position - run.first_position];
}

void store_coordinates(const graph::Batch& batch, std::byte* array) {
  const std::size_t tokens = batch.tokens.size();
  for (const graph::Run& run : batch.runs) {
    for (int i = 0; i < run.rows; ++i) {
      const auto [time, row, column] = sight_of(batch, run, run.first_position + i).coordinates;
      std::size_t at = run.first_row + i;
      for (const std::int32_t coordinate : {time, row, column, 0})
        store(array, std::exchange(at, at + tokens), coordinate);
    }
  }
}

// One page's part of a mask's row: zeros for the cells [first, end), and F16's minus infinity for the others.
void mask_page(int first, int end, std::byte* to) {
  static constexpr auto hidden = [] {
    std::array<std::uint16_t, page_tokens> halves{};
    halves.fill(0xfc00);
    return halves;
  }();
  first = std::clamp(first, 0, page_tokens);
  end = std::clamp(end, first, page_tokens);
  std::memcpy(to, hidden.data(), sizeof(hidden));
  std::memset(to + sizeof(hidden[0]) * first, 0, sizeof(hidden[0]) * (end - first));
}

}  // namespace

PassShape shape_of(const graph::Batch& batch, const backends::PageTable& pages) {
  const int window = pages.window.window();
  const std::span<const backends::StateStep> steps = pages.states.steps();
  return {static_cast<int>(batch.tokens.size()),
          static_cast<int>(batch.output_rows.size()),
          cells_seen(batch, pages, 0),
          window > 0 ? cells_seen(batch, pages.window, window) : 0,
          {steps.begin(), steps.end()}};
}

std::vector<int> earlier_pages(const graph::Batch& batch, const backends::PageTable& pages, int window) {
  std::vector<int> ids;
  for (const graph::Run& run : batch.runs) {
    const Seen seen = seen_by(run, pages.of(backends::pool_for(window)), window);
    std::ranges::copy(seen.pages.first(backends::pages_for(run.first_position - seen.start)), std::back_inserter(ids));
  }
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

PassInputs::PassInputs(Device& device, const Footprint& footprint, int capacity)
    : footprint_(&footprint),
      layout_(footprint.inputs()),
      buffer_(device.allocate(footprint.input_bytes(capacity), GGML_BACKEND_BUFFER_USAGE_COMPUTE)) {}

void PassInputs::send(const graph::Batch& batch, const backends::PageTable& pages, std::span<const float> rope_divisors,
                      Transfers& transfers) {
  const int window = pages.window.window();
  next_.assign(batch.output_rows.begin(), batch.output_rows.end());
  for (const graph::Run& run : batch.runs) {
    next_.insert(next_.end(), {-1, run.first_position, run.rows});
    std::ranges::copy(seen_by(run, pages, 0).pages, std::back_inserter(next_));
    if (window > 0) std::ranges::copy(seen_by(run, pages.window, window).pages, std::back_inserter(next_));
  }
  for (const graph::Sight& sight : batch.sights) {
    next_.insert(next_.end(), {-2, sight.coordinates[0], sight.coordinates[1], sight.coordinates[2], sight.last_seen});
  }
  if (next_ == sent_) return;
  std::swap(next_, sent_);

  std::byte* room = transfers.room_for(start(), layout_.mask);
  std::ranges::copy(std::as_bytes(rope_divisors), room + layout_.rope_divisors);
  std::ranges::copy(std::as_bytes(batch.output_rows), room + layout_.output_rows);
  store_coordinates(batch, room + layout_.coordinates);
  for (const graph::Run& run : batch.runs) {
    for (int i = 0; i < run.rows; ++i) {
      store<std::int32_t>(room + layout_.positions, run.first_row + i, run.first_position + i);
      store<std::int64_t>(room + layout_.cells, run.first_row + i, pages.cell(run.sequence, run.first_position + i));
      if (window == 0) continue;
      store<std::int64_t>(room + layout_.window_cells, run.first_row + i,
                          pages.window.cell(run.sequence, run.first_position + i));
    }
  }
  send_mask(batch, pages, 0, layout_.mask, transfers);
  if (window == 0) return;
  const PassShape shape = shape_of(batch, pages);
  send_mask(batch, pages.window, window, layout_.mask + footprint_->mask_bytes(shape.tokens, shape.cells), transfers);
}

void PassInputs::send_mask(const graph::Batch& batch, const backends::Pages& pages, int window, Bytes offset,
                           Transfers& transfers) {
  constexpr Bytes page_bytes = sizeof(std::uint16_t) * page_tokens;
  const int page_count = cells_seen(batch, pages, window) / page_tokens;
  for (const graph::Run& run : batch.runs) {
    first_positions_.assign(page_count, std::numeric_limits<int>::max());
    const Seen seen = seen_by(run, pages, window);
    for (int i = 0; i < std::ssize(seen.pages); ++i) first_positions_[seen.pages[i]] = seen.start + i * page_tokens;
    for (int position = run.first_position; position < run.first_position + run.rows; ++position) {
      const int first_seen = window > 0 ? std::max(position + 1 - window, 0) : 0;
      const int last_seen = sight_of(batch, run, position).last_seen;
      for (const int first : first_positions_) {
        mask_page(first_seen - first, last_seen + 1 - first, transfers.room_for(start() + offset, page_bytes));
        offset += page_bytes;
      }
    }
  }
}

void PassInputs::send_blank(const PassShape& shape, Transfers& transfers) {
  sent_.clear();
  buffer_->fill(0);
  std::byte* room = transfers.room_for(start(), layout_.mask);
  std::memset(room, 0, layout_.mask);
  for (Bytes at = layout_.rope_divisors; at < layout_.positions; at += sizeof(float)) store(room + at, 0, 1.0F);
  for (int row = 0; row < shape.tokens; ++row) {
    store<std::int64_t>(room + layout_.cells, row, row % shape.cells);
    store<std::int64_t>(room + layout_.window_cells, row, row % std::max(shape.window_cells, 1));
  }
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
