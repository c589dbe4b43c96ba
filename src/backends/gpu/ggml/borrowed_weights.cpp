#include "backends/gpu/ggml/borrowed_weights.h"

#include <algorithm>

#include "backends/gpu/ggml/stage_weights.h"

namespace snug::gpu {

BorrowedWeights::BorrowedWeights(Device& device, Transfers& transfers, const Buffer& room, const graph::Graph& model,
                                 const Footprint& footprint, backends::HostData& host,
                                 std::span<const std::int32_t> chosen)
    : device_(device),
      transfers_(transfers),
      room_(room),
      model_(model),
      footprint_(footprint),
      host_(host),
      experts_(chosen.begin(), chosen.end()) {
  if (experts_.empty()) experts_.push_back(0);
  std::ranges::sort(experts_);
  experts_.erase(std::ranges::unique(experts_).begin(), experts_.end());
}

std::vector<Slice> BorrowedWeights::slices(graph::WeightId weight) const {
  return cut(model_, weight, footprint_.borrowed().matrix, footprint_.traits().alignment);
}

ggml_tensor* BorrowedWeights::weight(const Slice& slice, Program& program) {
  device_.compute(program);
  device_.wait();
  program.forget_operations();

  Place place = room_.start();
  if (model_[slice.weight].use == graph::Use::vector) {
    place = place + footprint_.borrowed().matrix;
    transfers_.send(place, std::as_bytes(host_.vector(slice.weight)));
  } else {
    send_matrix(slice);
  }
  transfers_.finish_sending();
  return make_tensor(program, model_, slice, place);
}

void BorrowedWeights::send_matrix(const Slice& slice) {
  constexpr Bytes piece_bytes = 4 * MiB;
  const graph::Weight& matrix = model_[slice.weight];
  // CUDA's kernels read on into the next expert, and what an earlier matrix left there may stand for a NaN.
  if (experts_.size() < matrix.experts.size()) room_.fill(0);
  const int step = static_cast<int>(divide_up(piece_bytes, matrix.row_bytes()));
  for (const int expert : experts_) {
    for (int row = 0; row < slice.rows; row += step) {
      const int rows = std::min(step, slice.rows - row);
      const Place to = room_.start() + matrix.row_bytes() * (static_cast<Bytes>(expert) * slice.rows + row);
      host_.copy_rows(slice.weight, expert, slice.first_row + row, rows,
                      transfers_.room_for(to, matrix.row_bytes() * rows));
    }
  }
}

CacheTensors BorrowedWeights::cache(const graph::Node& /*attention*/, Program& /*program*/) {
  report_bug("only multiplications are borrowed", __FILE__, __LINE__);
}

}  // namespace snug::gpu
