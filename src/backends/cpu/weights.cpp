#include "backends/cpu/weights.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backends/cpu/thread_pool.h"
#include "os/pages.h"

namespace snug::cpu {
namespace {

// A whole number of panels. A piece and its slack fill one huge page, into which a disk reads fastest.
int piece_rows(const graph::Weight& weight) {
  const Bytes panels = (os::Pages::huge_page - os::InputFile::direct_slack) / (weight.row_bytes() * panel_rows);
  return static_cast<int>(std::min<Bytes>(std::max<Bytes>(panels, 1) * panel_rows, weight.rows));
}

}  // namespace

struct Weights::Piece {
  graph::WeightId weight;
  int expert;
  int first_row;
  int rows;
};

Weights::Weights(const graph::Graph& model, Layout layout) : model_(&model), layout_(layout) {
  for (const graph::Weight& weight : model.weights) {
    offsets_.push_back(size_);
    const Bytes size = weight.use == graph::Use::vector
                           ? sizeof(float) * weight.columns
                           : Matrix{weight.type, layout, weight.rows, weight.columns}.bytes() * weight.experts.size();
    size_ += round_up(size, 64);
    const Bytes piece = weight.row_bytes() * piece_rows(weight) + os::InputFile::direct_slack;
    piece_buffer_bytes_ = std::max(piece_buffer_bytes_, round_up(piece, os::InputFile::direct_alignment));
  }
}

Matrix Weights::matrix(graph::WeightId id) const {
  const graph::Weight& weight = (*model_)[id];
  const std::byte* data = memory_ != nullptr ? memory_ + offsets_[static_cast<std::size_t>(id)] : nullptr;
  return {weight.type, layout_, weight.rows, weight.columns, data};
}

std::span<const float> Weights::vector(std::optional<graph::WeightId> id) const {
  if (!id || memory_ == nullptr) return {};
  const Matrix row = matrix(*id);
  return {reinterpret_cast<const float*>(row.data), static_cast<std::size_t>(row.columns)};
}

std::vector<Weights::Piece> Weights::pieces() const {
  std::vector<Piece> pieces;
  for (std::size_t id = 0; id < model_->weights.size(); ++id) {
    const graph::Weight& weight = model_->weights[id];
    const int rows = piece_rows(weight);
    for (int expert = 0; expert < std::ssize(weight.experts); ++expert) {
      for (int row = 0; row < weight.rows; row += rows) {
        pieces.push_back({static_cast<graph::WeightId>(id), expert, row, std::min(rows, weight.rows - row)});
      }
    }
  }
  return pieces;
}

void Weights::place(const Piece& piece, const std::byte* rows) const {
  const Matrix shape = matrix(piece.weight);
  std::byte* start = memory_ + offsets_[static_cast<std::size_t>(piece.weight)];
  if ((*model_)[piece.weight].use == graph::Use::vector) {
    gguf::dequantize(shape.type, rows, {reinterpret_cast<float*>(start), static_cast<std::size_t>(shape.columns)});
    return;
  }
  const Bytes row_bytes = shape.row_bytes();
  std::byte* to = start + shape.bytes() * piece.expert + row_bytes * piece.first_row;
  if (layout_ == Layout::file) {
    std::memcpy(to, rows, row_bytes * piece.rows);
    return;
  }
  for (int row = 0; row < piece.rows; row += panel_rows) {
    pack_panel(shape.type, rows + row_bytes * row, row_bytes, std::min(panel_rows, piece.rows - row), shape.columns,
               to + row_bytes * row);
  }
}

void Weights::load(std::span<const os::InputFile> files, std::byte* memory, std::byte* buffer,
                   const Progress& progress) {
  constexpr std::size_t pieces_per_report = 64;
  memory_ = memory;
  const std::vector<Piece> all = pieces();
  const auto bytes_of = [&](const Piece& piece) { return (*model_)[piece.weight].row_bytes() * piece.rows; };
  Bytes total = 0;
  for (const Piece& piece : all) total += bytes_of(piece);

  ThreadPool readers(load_threads);
  std::atomic<Bytes> done = 0;
  for (std::size_t first = 0; first < all.size(); first += pieces_per_report) {
    progress("loading", done, total);
    const std::size_t end = std::min(first + pieces_per_report, all.size());
    std::atomic<std::size_t> next = first;
    readers.for_each(load_threads, 1, [&](int reader) {
      const std::span own(buffer + piece_buffer_bytes_ * reader, piece_buffer_bytes_);
      for (std::size_t index = next++; index < end; index = next++) {
        const Piece& piece = all[index];
        const graph::Weight& weight = (*model_)[piece.weight];
        const graph::Location location = weight.experts[piece.expert];
        const Bytes offset = location.offset + weight.row_bytes() * piece.first_row;
        place(piece, files[location.part].read_direct(offset, bytes_of(piece), own).data());
        done += bytes_of(piece);
      }
    });
  }
  progress("loading", total, total);
}

}  // namespace snug::cpu
