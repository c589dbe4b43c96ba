// A line to a process of this user that is not our child.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "os/channel.h"

namespace snug::os {

// Its path lies in a folder that only this user can enter, and goes with it.
class Listener {
 public:
  Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  const std::string& path() const;
  std::optional<Channel> accept(std::chrono::milliseconds timeout) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Channel connect_to(const std::string& path);

}  // namespace snug::os
