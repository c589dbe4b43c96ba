#include "store/convert/transcoder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>
#include <limits>

#include "base/error.h"
#include "gguf/quantize.h"
#include "store/convert/limits.h"

namespace snug::store::convert {
namespace {

constexpr Bytes usual_batch_size = 4 * MiB;
constexpr Bytes least_for_a_thread = 128 * KiB;

// A vector counts as a column, so that a bias is reordered like its matrix.
std::uint64_t source_rows(const Job& job) { return job.source.shape.front(); }
Bytes source_row_size(const Job& job) { return job.source.size / source_rows(job); }
std::uint64_t source_row_length(const Job& job) {
  const gguf::TypeInfo& type = gguf::info(job.source.type);
  return source_row_size(job) / type.block_bytes * type.block_weights;
}

// A batch of the source, seen as the rows of the output. Those of a transposed matrix are parts of rows.
class Rows {
 public:
  Rows(const Job& job, std::span<const std::byte> batch)
      : job_(job), batch_(batch), weight_size_(gguf::info(job.source.type).block_bytes) {
    const std::size_t rows = batch.size() / source_row_size(job);
    const std::size_t columns = source_row_length(job);
    count_ = job.reordering.transposed ? columns : rows;
    length_ = job.reordering.transposed ? rows : columns;
  }

  std::size_t count() const { return count_; }
  Bytes output_size() const { return gguf::byte_size(job_.type, length_); }

  void convert(std::size_t first, std::size_t end, std::byte* output) const {
    std::vector<std::byte> column(job_.reordering.transposed ? length_ * weight_size_ : 0);
    std::vector<float> weights(length_);
    const Bytes size = output_size();
    for (std::size_t row = first; row < end; ++row) {
      const std::byte* source = job_.reordering.transposed ? gather_column(row, column) : source_row(row);
      if (job_.type == job_.source.type && !job_.reordering.adds_one) {
        std::memcpy(output + row * size, source, size);
        continue;
      }
      gguf::dequantize(job_.source.type, source, weights);
      if (job_.reordering.adds_one) std::ranges::for_each(weights, [](float& weight) { weight += 1; });
      check_range(weights);
      gguf::quantize(job_.type, weights, output + row * size);
    }
  }

 private:
  const std::byte* source_row(std::size_t row) const {
    if (const std::size_t head = job_.reordering.head_rows; head != 0) {
      row = row / head * head + row % 2 * (head / 2) + row % head / 2;
    }
    return &batch_[row * source_row_size(job_)];
  }

  const std::byte* gather_column(std::size_t index, std::span<std::byte> column) const {
    for (std::size_t i = 0; i < length_; ++i) {
      std::memcpy(&column[i * weight_size_], &batch_[(i * count_ + index) * weight_size_], weight_size_);
    }
    return column.data();
  }

  void check_range(std::span<const float> weights) const {
    const bool is_wide = job_.type == gguf::Type::f32 || job_.type == gguf::Type::bf16;
    const float largest = is_wide ? std::numeric_limits<float>::max() : gguf::largest_quantizable;
    const auto bad = std::ranges::find_if_not(weights, [largest](float weight) { return std::abs(weight) <= largest; });
    if (bad == weights.end()) return;
    fail("the tensor {} holds the weight {}, {}", job_.name, *bad,
         std::isfinite(*bad) ? "which is too large for any type but BF16" : "so the model is damaged");
  }

  const Job& job_;
  std::span<const std::byte> batch_;
  std::size_t weight_size_;  // of a source that is transposed, which is never in blocks
  std::size_t count_;
  std::size_t length_;
};

}  // namespace

Bytes batch_size(const Job& job) {
  const bool transposed = job.reordering.transposed;
  const std::uint64_t rows = transposed ? gguf::info(job.type).block_weights : job.reordering.head_rows;
  const Bytes least = std::max<std::uint64_t>(rows, 1) * source_row_size(job);
  if (least > max_batch_size) {
    fail("the tensor {} is too wide: reordering it takes {}, and the limit is {}", job.name, format_bytes(least),
         format_bytes(max_batch_size));
  }
  // Part of a transposed matrix takes a write for every row, so it is better done whole.
  if (transposed) return max_batch_size / least * least;
  const Bytes growth = divide_up(gguf::byte_size(job.type, source_row_length(job)), source_row_size(job));
  return std::max<Bytes>(usual_batch_size / growth / least, 1) * least;
}

std::size_t Transcoder::feed(const Job& job, Bytes at, std::span<const std::byte> bytes) {
  const Bytes start = at - input_.size();
  const Bytes size = std::min(batch_size(job), job.source.size - start);
  const auto taken = bytes.first(std::min<Bytes>(bytes.size(), size - input_.size()));
  input_.reserve(size);
  input_.insert(input_.end(), taken.begin(), taken.end());
  if (input_.size() == size) {
    convert_batch(job, start);
    input_.clear();
  }
  return taken.size();
}

void Transcoder::convert_batch(const Job& job, Bytes at) {
  const Rows rows(job, input_);
  output_.resize(rows.count() * rows.output_size());
  const std::size_t shares = std::clamp<Bytes>(input_.size() / least_for_a_thread, 1, std::max(threads_, 1U));
  const auto convert_share = [&](std::size_t share) {
    rows.convert(rows.count() * share / shares, rows.count() * (share + 1) / shares, output_.data());
  };
  std::vector<std::future<void>> others;
  for (std::size_t share = 1; share < shares; ++share) {
    // With both policies, a share that gets no thread is done by this one.
    others.push_back(std::async(std::launch::async | std::launch::deferred, convert_share, share));
  }
  convert_share(0);
  for (std::future<void>& other : others) other.get();

  const std::uint64_t first_row = at / source_row_size(job);
  if (!job.reordering.transposed || input_.size() == job.source.size) {
    sink_.write(job.offset + first_row * rows.output_size(), output_);
  } else {
    const Bytes start = job.offset + gguf::byte_size(job.type, first_row);
    const Bytes stride = gguf::byte_size(job.type, source_rows(job));
    for (std::size_t row = 0; row < rows.count(); ++row) {
      sink_.write(start + row * stride, std::span(output_).subspan(row * rows.output_size(), rows.output_size()));
    }
  }
  if (at + input_.size() == job.source.size && job.padding != 0) {
    const std::uint64_t weights = source_rows(job) * source_row_length(job);
    sink_.write(job.offset + gguf::byte_size(job.type, weights), std::vector<std::byte>(job.padding));
  }
}

}  // namespace snug::store::convert
