// A second process of this same program, and the line to it.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "os/channel.h"

namespace snug::os {

// The exit status of a child that has too little memory even to say so.
inline constexpr int starved_status = 12;

struct Ending {
  bool killed = false;      // outright
  bool for_memory = false;  // and by the kernel, as far as its count of such kills shows
  Bytes peak_resident = 0;
  std::string description;  // in words that follow "the process"
};

// It shares at most standard error, and the terminal's Ctrl-C passes it by.
class ChildProcess {
 public:
  enum class Errors { shown, hidden };

  // The child dies when the calling *thread* ends, once it has called `join_parent`.
  explicit ChildProcess(std::string_view argument, Errors errors = Errors::shown);
  // For the shared library, whose own program is somebody else's. Windows lacks it.
  ChildProcess(const std::filesystem::path& program, std::string_view argument);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  Channel& channel() { return *channel_; }
  int id() const { return id_; }

  // Kills it if it still runs, and returns once its memory is back. At most once.
  Ending end();

  // Kills it, and waits no longer than this: a process that is stuck in a driver may never end.
  void abandon(std::chrono::milliseconds patience);

 private:
  std::optional<Channel> channel_;
  int id_ = 0;
  std::uint64_t earlier_kills_ = 0;
#ifdef _WIN32
  std::unique_ptr<Descriptor> handle_;
#endif
};

// What a process holds that the system cannot reclaim. 0 once it is dying.
Bytes anonymous_resident_bytes(int process);

// The child's first call. It makes this process the system's first choice when memory runs out, and gives it `name`
// in lists of processes. Throws Failure::usage when no living ChildProcess started this one.
Channel join_parent(const char* name);

// Allows as many open files as the system does, and makes threads share a heap that gives large blocks back at once.
void prepare_for_many_clients();

// Until something else catches them, SIGINT and SIGTERM end the process at once with status 0.
void exit_on_stop_signals();

}  // namespace snug::os
