// Times a card on the work that it will do: products of a quantised matrix, and transfers from the host.
#include <algorithm>
#include <chrono>
#include <cstring>

#include "backends/gpu/cards.h"
#include "backends/gpu/ggml/transfers.h"

namespace snug::gpu {
namespace {

constexpr gguf::Type matrix_type = gguf::Type::q8_0;
constexpr int columns = 4096;
constexpr int least_rows = 64;
constexpr int batch_tokens = 256;
constexpr int most_batch_rows = 16384;
constexpr std::uint8_t filler = 0x21;  // as weights and as floats, it stands for small and ordinary numbers

// The best of a few, after one that compiles the kernels.
template <class Work>
double seconds_for(const Work& work) {
  work();
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return std::max(best.count(), 1e-6);
}

class Trial {
 public:
  Trial(Device& device, const Card& card) : device_(device) {
    // Larger than any card's cache, where there is room.
    const Bytes size = std::min({512 * MiB, card.free / 4, card.traits.max_tensor, card.traits.max_allocation});
    rows_ =
        std::max(least_rows, static_cast<int>(size / gguf::byte_size(matrix_type, columns)) / least_rows * least_rows);
    matrix_ = allocate(gguf::byte_size(matrix_type, columns) * rows_);
    inputs_ = allocate(sizeof(float) * columns * batch_tokens);
    results_ = allocate(sizeof(float) * std::max(rows_, std::min(rows_, most_batch_rows) * batch_tokens));
  }

  double bytes_per_second() { return rows_per_second(1, rows_) * gguf::byte_size(matrix_type, columns); }

  double multiply_adds_per_second() {
    return rows_per_second(batch_tokens, std::min(rows_, most_batch_rows)) * columns * batch_tokens;
  }

  double link_bytes_per_second() {
    Transfers transfers(device_);
    constexpr int pieces = 4;
    const Bytes size = std::min(largest_transfer, gguf::byte_size(matrix_type, columns) * rows_);
    // What the host takes to fill the buffer is counted apart, so each half is filled only once.
    int unfilled = 2;
    return pieces * size / seconds_for([&] {
             for (int piece = 0; piece < pieces; ++piece) {
               std::byte* room = transfers.room_for(matrix_->start(), size);
               if (unfilled-- > 0) std::memset(room, filler, size);
               transfers.finish_sending();
             }
             device_.wait();
           });
  }

 private:
  std::unique_ptr<Buffer> allocate(Bytes size) {
    std::unique_ptr<Buffer> buffer = device_.allocate(size, GGML_BACKEND_BUFFER_USAGE_ANY);
    buffer->fill(filler);
    return buffer;
  }

  // The matrix grows until it is whole or takes long enough, so that a slow device is not kept for seconds.
  double rows_per_second(int tokens, int most_rows) {
    constexpr double enough_seconds = 0.02;
    for (int rows = least_rows;; rows = std::min(4 * rows, most_rows)) {
      Program program(3);
      ggml_tensor* matrix = program.make(to_ggml(matrix_type), {columns, rows, 1}, matrix_->start());
      ggml_tensor* x = program.make(GGML_TYPE_F32, {columns, tokens, 1}, inputs_->start());
      program.append(put(ggml().mul_mat(program.context(), matrix, x), results_->start()));
      const double seconds = seconds_for([&] {
        device_.compute(program);
        device_.wait();
      });
      if (rows == most_rows || seconds > enough_seconds) return rows / seconds;
    }
  }

  Device& device_;
  int rows_;
  std::unique_ptr<Buffer> matrix_;
  std::unique_ptr<Buffer> inputs_;
  std::unique_ptr<Buffer> results_;
};

}  // namespace

Speeds measure(const Card& card) {
  const Faults faults = read_faults(card.id);
  if (faults.strikes(faults.abort_probe, 2)) ggml().abort(__FILE__, __LINE__, "a test's crash");
  if (faults.bandwidth) {
    // In the proportions of a desktop's card.
    const auto speed = static_cast<double>(*faults.bandwidth);
    return {.bytes_per_second = speed, .link_bytes_per_second = speed / 32, .multiply_adds_per_second = speed * 32};
  }
  Device device(card.id, {});
  return device.guard([&] {
    Trial trial(device, card);
    return Speeds{.bytes_per_second = trial.bytes_per_second(),
                  .link_bytes_per_second = trial.link_bytes_per_second(),
                  .multiply_adds_per_second = trial.multiply_adds_per_second()};
  });
}

}  // namespace snug::gpu
