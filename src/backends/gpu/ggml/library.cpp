#include "backends/gpu/ggml/library.h"

#include <cstdlib>
#include <exception>
#include <string>
#include <vector>

#include "backends/gpu/cards.h"
#include "backends/gpu/ggml/failures.h"
#include "os/shared_library.h"

namespace snug::gpu {
namespace {

struct BackendFile {
  const char* path;
  const char* name;  // in the function that registers it
};

Ggml functions;

template <class Function>
void find(const os::SharedLibrary& library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(library.find(name));
  if (function == nullptr) fail("{} has no {}", SNUG_GGML_BASE, name);
}

void load_base() {
  // Loading installs a handler that starts gdb, which prints to stdout.
  const std::terminate_handler ours = std::get_terminate();
  const os::SharedLibrary library(SNUG_GGML_BASE);
  std::set_terminate(ours);
#define SNUG_GGML_FIND(name) find(library, "ggml_" #name, functions.name);
  SNUG_GGML_FUNCTIONS(SNUG_GGML_FIND)
#undef SNUG_GGML_FIND
  functions.gated_delta_net = library.find("ggml_gated_delta_net");
  catch_messages();
}

void load_backend(const BackendFile& file, std::vector<ggml_backend_dev_t>& devices) {
  const Activity activity(file.name);
  const os::SharedLibrary library(file.path);
  // Only a build that is made for loading at run time has the first.
  void* entry = library.find("ggml_backend_init");
  if (entry == nullptr) entry = library.find(fmt::format("ggml_backend_{}_reg", file.name));
  ggml_backend_reg_t backend = entry == nullptr ? nullptr : reinterpret_cast<ggml_backend_reg_t (*)()>(entry)();
  if (backend == nullptr) fail("{} finds no driver", file.path);
  for (std::size_t i = 0; i < functions.backend_reg_dev_count(backend); ++i) {
    devices.push_back(functions.backend_reg_dev_get(backend, i));
  }
}

// What cannot be loaded is no error: it has no cards.
template <class Load>
bool succeeds(const Load& load) {
  try {
    load();
    return true;
  } catch (const std::exception& error) {
    write_to_log(fmt::format("{}\n", error.what()));
    return false;
  }
}

std::vector<ggml_backend_dev_t> load() {
  std::vector<ggml_backend_dev_t> devices;
  if (!may_have_cards() || !succeeds(load_base)) return devices;
  for (const BackendFile& file : std::vector<BackendFile>{SNUG_GGML_BACKENDS}) {
    succeeds([&] { load_backend(file, devices); });
  }
  catch_exits();
  return devices;
}

}  // namespace

bool built_in() { return true; }

// Vulkan lists a device that is only software when this variable asks for it.
bool may_have_cards() { return os::may_have_graphics_card() || std::getenv("GGML_VK_VISIBLE_DEVICES") != nullptr; }

std::span<const ggml_backend_dev_t> all_devices() {
  static const std::vector<ggml_backend_dev_t> devices = load();
  return devices;
}

const Ggml& ggml() { return functions; }

}  // namespace snug::gpu
