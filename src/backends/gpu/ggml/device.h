// One card, opened: its buffers, its queue of work, and the failures that tests ask of it.
#pragma once

#include <memory>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "backends/accelerator.h"
#include "backends/gpu/faults.h"
#include "backends/gpu/ggml/failures.h"
#include "backends/gpu/ggml/tensors.h"

namespace snug::gpu {

class Device;

// Throws unless ggml knows a card of this id.
ggml_backend_dev_t find_device(const std::string& id);

// Runs `work`, and turns whatever ggml or the driver throws into a DeviceError.
template <class Work>
auto guarded(const std::string& id, const Bytes& held, const Work& work) {
  const Activity activity(id, &held);
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw backends::DeviceError(id, held, fmt::format("{} failed: {}", id, error.what()));
  }
}

// Memory on the card. The device must outlive it.
class Buffer {
 public:
  Buffer(Device& device, ggml_backend_buffer_t buffer, Bytes size);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  Place start() const { return start_; }
  void fill(std::uint8_t byte) const { ggml().backend_buffer_clear(start_.buffer, byte); }

 private:
  Device* device_;
  Bytes size_;
  Tensors tensors_{1};
  Place start_;
};

// Several tensors' memory, in as few buffers as the card would grant.
struct Pieces {
  std::vector<std::unique_ptr<Buffer>> buffers;
  std::vector<Place> places;  // fewer than were asked for if the card refused the next one on its own
};

class Device {
 public:
  Device(const std::string& id, Faults faults);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  ggml_backend_dev_t handle() const { return handle_; }
  ggml_backend_t backend() const { return backend_; }
  const Faults& faults() const { return faults_; }
  bool is_lavapipe() const;

  // Whether it starts each transfer at once, and keeps transfers and programs in the order they were asked for.
  bool has_one_queue() const { return id_.starts_with("CUDA") || id_.starts_with("ROCm"); }

  bool failed() const { return failed_; }

  // All that follows must be called through this.
  template <class Work>
  auto guard(const Work& work) {
    try {
      return guarded(id_, held_, work);
    } catch (const backends::DeviceError&) {
      failed_ = true;
      throw;
    }
  }

  std::unique_ptr<Buffer> allocate(Bytes size, ggml_backend_buffer_usage usage);
  std::unique_ptr<Buffer> try_allocate(Bytes size, ggml_backend_buffer_usage usage);  // null if it is refused

  // A refused buffer is asked for again in halves.
  Pieces allocate_pieces(std::span<const Bytes> sizes, Bytes limit, ggml_backend_buffer_usage usage);
  [[noreturn]] void fail_refused(Bytes size) const;

  // Throws if the driver has taken so much that `bytes` more cannot be had.
  void check_room(Bytes bytes) const;

  // A new one has empty pools.
  void start_backend();

  // Only starts the work.
  void compute(const Program& program);
  void wait() const { ggml().backend_synchronize(backend_); }

  template <class... Args>
  void log(fmt::format_string<Args...> format, Args&&... args) const {
    if (!faults_.log_path.empty()) faults_.log(id_ + " " + fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  friend class Buffer;

  bool refuses_for_test(Bytes size);

  std::string id_;
  Faults faults_;
  ggml_backend_dev_t handle_;
  ggml_backend_t backend_ = nullptr;
  Bytes held_ = 0;
  Bytes allocations_ = 0;
  Bytes runs_ = 0;
  bool refuses_all_ = false;
  bool failed_ = false;  // then nothing is given back: the driver may not survive the call, and the process is ending
};

}  // namespace snug::gpu
