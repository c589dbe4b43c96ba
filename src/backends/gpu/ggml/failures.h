// ggml fails by throwing, by aborting and by exiting. All three reach the worker as a DeviceError.
#pragma once

#include <iosfwd>
#include <string_view>

#include "base/bytes.h"

namespace snug::gpu {

// To the file that SNUG_GPU_LOG names, if it is set.
void write_to_log(std::string_view text);

// Takes over ggml's log, its aborts and the exceptions that nothing can catch.
void catch_messages();

// Call it once the drivers are loaded, so that it comes before their own handlers.
void catch_exits();

// While one lives, this thread's aborts and exits are put down to the card, and Vulkan's messages go to the log.
class Activity {
 public:
  explicit Activity(std::string_view device, const Bytes* held = nullptr);
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity();

  std::string_view device() const { return device_; }
  Bytes held() const { return held_ == nullptr ? 0 : *held_; }

 private:
  std::string_view device_;
  const Bytes* held_;
  const Activity* outer_;
  std::streambuf* error_stream_;
};

// For a failure that has been dealt with, so that a later abort is not taken for it.
void forget_logged_errors();

// Whether ggml's words tell of a lack of memory or a lost device, rather than of a bug.
bool is_about_memory(std::string_view message);

}  // namespace snug::gpu
