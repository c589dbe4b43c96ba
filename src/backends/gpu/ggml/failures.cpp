#include "backends/gpu/ggml/failures.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <iostream>
#include <string>
#include <utility>

#include "backends/gpu/cards.h"
#include "backends/gpu/ggml/library.h"
#include "base/strings.h"

namespace snug::gpu {
namespace {

FatalHandler fatal_handler;
std::terminate_handler earlier_terminate = nullptr;
thread_local const Activity* current = nullptr;

// CUDA logs the cause, and then aborts with no more than "CUDA error". A plain array outlives the thread's destructors.
thread_local std::array<char, 200> first_logged_error{};

// It is never closed, since a driver may log while the process exits.
std::ofstream& log_file() {
  static const char* const path = std::getenv("SNUG_GPU_LOG");
  static auto* const file = path == nullptr ? new std::ofstream() : new std::ofstream(path, std::ios::app);
  return *file;
}

[[noreturn]] void report(const std::string& cause, bool about_memory) {
  const std::string device(current == nullptr ? "a card" : current->device());
  const backends::DeviceError error(device, current == nullptr ? 0 : current->held(), device + " failed: " + cause);
  if (fatal_handler) fatal_handler(error, about_memory && current != nullptr);
  fmt::print(stderr, "{}\n", error.what());
  std::abort();
}

void on_log(ggml_log_level level, const char* text, void* /*context*/) {
  write_to_log(text);
  if (level != GGML_LOG_LEVEL_ERROR || first_logged_error[0] != 0) return;
  const std::string_view line = trimmed(text);
  first_logged_error[line.copy(first_logged_error.data(), first_logged_error.size() - 1)] = 0;
}

void on_abort(const char* message) {
  // It starts with the path that a source file had on the machine that built it.
  std::string_view words = trimmed(message);
  words.remove_prefix(words.rfind('/', words.find(": ")) + 1);
  const std::string cause =
      first_logged_error[0] == 0 ? std::string(words) : fmt::format("{} ({})", first_logged_error.data(), words);
  report(cause, is_about_memory(cause));
}

// Vulkan throws from destructors too.
[[noreturn]] void on_terminate() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::exception& error) {
    if (current != nullptr) report(error.what(), is_about_memory(error.what()));
  } catch (...) {
  }
  earlier_terminate();
  std::abort();
}

void on_process_exit() {
  if (current != nullptr) report("the device was lost", true);
}

}  // namespace

void on_fatal_error(const FatalHandler& handler) { fatal_handler = handler; }

void write_to_log(std::string_view text) { log_file() << text << std::flush; }

void catch_messages() {
  ggml().log_set(on_log, nullptr);
  ggml().set_abort_callback(on_abort);
  earlier_terminate = std::set_terminate(on_terminate);
}

void catch_exits() { std::atexit(on_process_exit); }

Activity::Activity(std::string_view device, const Bytes* held)
    : device_(device),
      held_(held),
      outer_(std::exchange(current, this)),
      error_stream_(std::cerr.rdbuf(log_file().rdbuf())) {
  forget_logged_errors();
}

Activity::~Activity() {
  std::cerr.rdbuf(error_stream_);
  current = outer_;
}

void forget_logged_errors() { first_logged_error[0] = 0; }

bool is_about_memory(std::string_view message) {
  // cuBLAS says "not initialized" when it has no room for its handle.
  constexpr std::array signs = {"out of memory",      "outofdevicememory", "allocation failed", "alloc_failed",
                                "failed to allocate", "not initialized",   "not_initialized",   "size is too large",
                                "devicelost",         "launch timed out"};
  const std::string text = lower_case(message);
  return std::ranges::any_of(signs, [&](const char* sign) { return text.find(sign) != std::string::npos; });
}

}  // namespace snug::gpu
