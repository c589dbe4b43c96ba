#pragma once

#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"

namespace snug {

// The system's own error does not say what failed. Most often it lacks the memory for a stack.
template <class Thread = std::jthread, class Work>
Thread start_thread(std::string_view purpose, Work&& work) {
  try {
    return Thread(std::forward<Work>(work));
  } catch (const std::system_error& error) {
    fail(Failure::memory, "cannot start a thread to {}: {}", purpose, error.what());
  }
}

}  // namespace snug
