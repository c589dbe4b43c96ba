// What the processes of a worker and of a probe have in common.
#pragma once

#include <cstdio>

#include "base/error.h"
#include "os/process.h"

namespace snug::scheduler {

// Gives `serve` the line to the parent, and returns the exit status.
int serve_parent(const char* process_name, const auto& serve) {
  try {
    return serve(os::join_parent(process_name));
  } catch (const Error& error) {
    fmt::print(stderr, "snug: {}\n", error.what());
    return error.failure() == Failure::usage ? 2 : 1;
  } catch (const std::bad_alloc&) {
    return os::starved_status;
  }
}

}  // namespace snug::scheduler
