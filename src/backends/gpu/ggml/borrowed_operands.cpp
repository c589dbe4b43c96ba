#include "backends/gpu/ggml/borrowed_operands.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "backends/gpu/ggml/pass_inputs.h"
#include "backends/gpu/ggml/stage_weights.h"

namespace snug::gpu {
namespace {

// Calls `send` with as many of the items at a time as one transfer holds.
template <class Send>
void in_transfers(std::span<const int> items, Bytes item_bytes, const Send& send) {
  const std::size_t most = largest_transfer / item_bytes;
  for (std::size_t first = 0; first < items.size(); first += most) {
    send(items.subspan(first, std::min(most, items.size() - first)));
  }
}

struct GuestLayout {
  int cells = 0;
  Bytes key_bytes = 0;
  Bytes value_bytes = 0;
};

GuestLayout lay_out_guest(const graph::Attention& attention, const Footprint& footprint, int capacity) {
  const int cells = attention.window > 0 ? footprint.window_cells(capacity) : capacity;
  const auto bytes_for = [&](int head_size) {
    return tensor_bytes(footprint.shape().kv_type, attention.kv_heads * head_size, cells, footprint.traits().alignment);
  };
  return {cells, bytes_for(attention.key_size), attention.latent ? 0 : bytes_for(attention.value_size)};
}

}  // namespace

bool cache_can_pass(const graph::Attention& attention, const Footprint& footprint, int capacity) {
  const auto [cells, key_bytes, value_bytes] = lay_out_guest(attention, footprint, capacity);
  return key_bytes + value_bytes <= footprint.guest_cache_bytes(capacity) &&
         std::max(key_bytes, value_bytes) * backends::page_tokens <= largest_transfer * cells;
}

BorrowedOperands::BorrowedOperands(const CardSide& card, const graph::Graph& model, const Footprint& footprint,
                                   std::span<const graph::Node> nodes, const HostSide& host)
    : card_(card), model_(model), footprint_(footprint), host_(host) {
  for (const graph::Node& node : nodes) {
    const std::vector<graph::WeightId> matrices = matrices_of(node);
    if (matrices.empty() || node.inputs.size() == 1) continue;
    std::ranges::copy(matrices, std::back_inserter(routed_));
    const std::span<const float> rows = rows_on_host(node.inputs[1]);
    std::copy_n(reinterpret_cast<const std::int32_t*>(rows.data()), rows.size(), std::back_inserter(chosen_));
  }
  std::ranges::sort(chosen_);
  chosen_.erase(std::ranges::unique(chosen_).begin(), chosen_.end());
}

std::vector<Slice> BorrowedOperands::slices(graph::WeightId weight) const {
  return cut(model_, weight, footprint_.borrowed().matrix, footprint_.traits().alignment);
}

ggml_tensor* BorrowedOperands::weight(const Slice& slice, Program& program) {
  run_so_far(program);
  Place place = card_.weights.start();
  if (model_[slice.weight].use == graph::Use::vector) {
    place = place + footprint_.borrowed().matrix;
    card_.transfers.send(place, std::as_bytes(host_.data.vector(slice.weight)));
  } else {
    send_matrix(slice);
  }
  card_.transfers.finish_sending();
  return make_tensor(program, model_, slice, place);
}

CacheTensors BorrowedOperands::cache(const graph::Node& attention, Program& program) {
  run_so_far(program);
  for (const graph::ValueId id : {attention.inputs[1], attention.inputs[2]}) {
    card_.transfers.fetch(card_.values.start() + footprint_.values()[id].offset,
                          std::as_writable_bytes(rows_on_host(id)));
  }
  card_.transfers.finish_fetching();
  host_.data.store_in_cache(attention, host_.batch, host_.pages);

  const auto& shape = std::get<graph::Attention>(attention.operation);
  const GuestLayout layout = lay_out_guest(shape, footprint_, card_.capacity);
  const std::array places = {card_.cache->start(), card_.cache->start() + layout.key_bytes};
  const CacheTensors tensors = make_cache_tensors(program, shape, footprint_.shape().kv_type, layout.cells, places);

  card_.cache->fill(0);  // a NaN survives the mask
  const std::vector<int> pages = earlier_pages(host_.batch, host_.pages, shape.window);
  send_pages(attention.layer, backends::KvPart::keys, pages, places[0], tensors[0]->nb[1] * backends::page_tokens);
  if (!shape.latent) {
    send_pages(attention.layer, backends::KvPart::values, pages, places[1], tensors[1]->nb[1] * backends::page_tokens);
  }
  card_.transfers.finish_sending();
  return tensors;
}

void BorrowedOperands::run_so_far(Program& program) {
  card_.device.compute(program);
  program.forget_operations();
}

void BorrowedOperands::send_matrix(const Slice& slice) {
  const graph::Weight& matrix = model_[slice.weight];
  std::vector<int> experts = chosen_;
  if (std::ranges::count(routed_, slice.weight) == 0) {
    experts.resize(matrix.experts.size());
    std::iota(experts.begin(), experts.end(), 0);
  }
  // CUDA's kernels read on into the next expert, and what an earlier matrix left there may stand for a NaN.
  if (experts.size() < matrix.experts.size()) {
    card_.device.wait();
    card_.weights.fill(0);
  }
  const Bytes row_bytes = matrix.row_bytes();
  const int step = static_cast<int>(largest_transfer / row_bytes);
  for (int row = 0; row < slice.rows; row += step) {
    const int rows = std::min(step, slice.rows - row);
    in_transfers(experts, row_bytes * rows, [&](std::span<const int> some) {
      std::byte* room =
          room_for(some, card_.weights.start() + row_bytes * row, row_bytes * slice.rows, row_bytes * rows);
      host_.data.copy_rows(slice.weight, some, slice.first_row + row, rows, room);
    });
  }
}

void BorrowedOperands::send_pages(int layer, backends::KvPart part, std::span<const int> pages, Place to,
                                  Bytes page_bytes) {
  in_transfers(pages, page_bytes, [&](std::span<const int> some) {
    host_.data.copy_pages(layer, part, some, room_for(some, to, page_bytes, page_bytes));
  });
}

std::byte* BorrowedOperands::room_for(std::span<const int> items, Place first, Bytes stride, Bytes size) {
  std::vector<Place> places;
  std::ranges::transform(items, std::back_inserter(places), [&](int item) { return first + stride * item; });
  return card_.transfers.room_for(places, size);
}

std::span<float> BorrowedOperands::rows_on_host(graph::ValueId id) const {
  return {host_.data.rows_of(id), static_cast<std::size_t>(graph::rows_in(host_.batch, model_[id])) * model_[id].width};
}

}  // namespace snug::gpu
