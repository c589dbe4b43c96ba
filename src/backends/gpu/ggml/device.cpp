#include "backends/gpu/ggml/device.h"

#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "backends/gpu/footprint.h"

namespace snug::gpu {

ggml_backend_dev_t find_device(const std::string& id) {
  for (ggml_backend_dev_t device : all_devices()) {
    if (id == ggml().backend_dev_name(device)) return device;
  }
  throw backends::DeviceError(id, 0, fmt::format("the card {} is no longer there", id));
}

Buffer::Buffer(Device& device, ggml_backend_buffer_t buffer, Bytes size)
    : device_(&device), size_(size), start_{.buffer = buffer} {
  start_.bytes = tensors_.make(GGML_TYPE_I8, {static_cast<std::int64_t>(size), 1, 1}, start_);
  device.held_ += size;
  device.log("allocate {}", size);
}

Buffer::~Buffer() {
  if (!device_->failed_) ggml().backend_buffer_free(start_.buffer);
  device_->held_ -= size_;
  device_->log("free {}", size_);
}

Device::Device(const std::string& id, Faults faults) : id_(id), faults_(std::move(faults)), handle_(find_device(id)) {
  guard([&] { start_backend(); });
}

bool Device::is_lavapipe() const {
  return std::string_view(ggml().backend_dev_description(handle_)).starts_with("llvmpipe");
}

void Device::start_backend() {
  ggml_backend_t started = ggml().backend_dev_init(handle_, nullptr);
  if (started == nullptr) throw std::runtime_error("its driver did not start");
  if (backend_ != nullptr) {
    wait();
    ggml().backend_free(backend_);
  }
  backend_ = started;
}

Device::~Device() {
  if (!failed_) ggml().backend_free(backend_);
}

bool Device::refuses_for_test(Bytes size) {
  ++allocations_;
  if (faults_.strikes(faults_.abort_allocation, allocations_)) ggml().abort(__FILE__, __LINE__, "out of memory");
  refuses_all_ = refuses_all_ || faults_.strikes(faults_.refuse_from, allocations_);
  return refuses_all_ || faults_.strikes(faults_.refuse, allocations_) || size > faults_.largest.value_or(size) ||
         (faults_.grant && held_ + size > *faults_.grant);
}

std::unique_ptr<Buffer> Device::try_allocate(Bytes size, ggml_backend_buffer_usage usage) {
  ggml_backend_buffer_t buffer = refuses_for_test(size)
                                     ? nullptr
                                     : ggml().backend_buft_alloc_buffer(ggml().backend_dev_buffer_type(handle_), size);
  if (buffer == nullptr) {
    forget_logged_errors();
    log("refuse {}", size);
    return nullptr;
  }
  ggml().backend_buffer_set_usage(buffer, usage);
  return std::make_unique<Buffer>(*this, buffer, size);
}

std::unique_ptr<Buffer> Device::allocate(Bytes size, ggml_backend_buffer_usage usage) {
  std::unique_ptr<Buffer> buffer = try_allocate(size, usage);
  if (!buffer) fail_refused(size);
  return buffer;
}

Pieces Device::allocate_pieces(std::span<const Bytes> sizes, Bytes limit, ggml_backend_buffer_usage usage) {
  Pieces pieces;
  while (!sizes.empty()) {
    const std::span<const Bytes> group = sizes.first(count_fitting(sizes, limit));
    const Bytes total = std::accumulate(group.begin(), group.end(), Bytes{0});
    std::unique_ptr<Buffer> buffer = try_allocate(total, usage);
    if (!buffer) {
      if (group.size() == 1) break;
      limit = total / 2;
      continue;
    }
    Place next = buffer->start();
    for (const Bytes size : group) pieces.places.push_back(std::exchange(next, next + size));
    pieces.buffers.push_back(std::move(buffer));
    sizes = sizes.subspan(group.size());
  }
  return pieces;
}

void Device::fail_refused(Bytes size) const {
  throw backends::DeviceError(
      id_, held_, fmt::format("{} refused {} when it held {}", id_, format_bytes(size), format_bytes(held_)));
}

void Device::check_room(Bytes bytes) const {
  std::size_t free = 0;
  std::size_t total = 0;
  ggml().backend_dev_memory(handle_, &free, &total);
  free = truly_free(free, total);
  if (free >= bytes) return;
  throw backends::DeviceError(
      id_, held_ + free,
      fmt::format("{} has {} left, and the plan needs {}", id_, format_bytes(free), format_bytes(bytes)));
}

void Device::compute(const Program& program) {
  if (ggml().graph_n_nodes(program.graph()) == 0) return;
  // Lavapipe 22 crashes now and again after we or ggml free a buffer, unless the backend is new. The likely cause is
  // that ggml's descriptor sets still name the buffer in bindings that an operation does not use, which Vulkan allows.
  if (is_lavapipe()) start_backend();
  ++runs_;
  if (faults_.strikes(faults_.abort_run, runs_)) ggml().abort(__FILE__, __LINE__, "out of memory");
  if (faults_.strikes(faults_.crash_run, runs_)) ggml().abort(__FILE__, __LINE__, "a test's crash");
  if (faults_.strikes(faults_.lose_run, runs_)) throw std::runtime_error("ErrorDeviceLost");
  if (faults_.strikes(faults_.exit_run, runs_)) std::exit(1);
  if (ggml().backend_graph_compute_async(backend_, program.graph()) != GGML_STATUS_SUCCESS) {
    throw std::runtime_error("it could not run its work");
  }
}

}  // namespace snug::gpu
