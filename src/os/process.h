// A second process of this same program, and the line to it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "os/channel.h"

namespace snug::os {

struct Ending {
  bool killed = false;      // outright, which is what the system does when memory runs out
  std::string description;  // in words that follow "the process"
};

// It shares only standard error, and the terminal's Ctrl-C passes it by.
class ChildProcess {
 public:
  // The child dies when the calling *thread* ends, once it has called `join_parent`.
  explicit ChildProcess(std::string_view argument);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  Channel& channel() { return *channel_; }

  // Kills it if it still runs, and returns once its memory is back. At most once.
  Ending end();

 private:
  std::optional<Channel> channel_;
  int id_ = 0;
};

// The child's first call. It makes this process the system's first choice when memory runs out, and gives it `name`
// in lists of processes. Throws Failure::usage when no living ChildProcess started this one.
Channel join_parent(const char* name);

}  // namespace snug::os
