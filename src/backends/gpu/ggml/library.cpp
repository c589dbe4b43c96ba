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

bool load_base() {
  // Loading installs a handler that starts gdb, which prints to stdout.
  const std::terminate_handler ours = std::get_terminate();
  const auto library = os::SharedLibrary::load(SNUG_GGML_BASE);
  std::set_terminate(ours);
  if (!library) return false;

  bool whole = true;
#define SNUG_GGML_FIND(name)                                                             \
  functions.name = reinterpret_cast<decltype(Ggml::name)>(library->find("ggml_" #name)); \
  whole = whole && functions.name != nullptr;
  SNUG_GGML_FUNCTIONS(SNUG_GGML_FIND)
#undef SNUG_GGML_FIND
  return whole;
}

ggml_backend_reg_t load_backend(const BackendFile& file) {
  const auto library = os::SharedLibrary::load(file.path);
  if (!library) return nullptr;
  // Only a build that is made for loading at run time has the first.
  void* entry = library->find("ggml_backend_init");
  if (entry == nullptr) entry = library->find(fmt::format("ggml_backend_{}_reg", file.name));
  return entry == nullptr ? nullptr : reinterpret_cast<ggml_backend_reg_t (*)()>(entry)();
}

std::vector<ggml_backend_dev_t> load() {
  std::vector<ggml_backend_dev_t> devices;
  if (!may_have_cards() || !load_base()) return devices;
  catch_messages();
  for (const BackendFile& file : std::vector<BackendFile>{SNUG_GGML_BACKENDS}) {
    try {
      const Activity activity(file.name);
      ggml_backend_reg_t backend = load_backend(file);
      const std::size_t count = backend == nullptr ? 0 : functions.backend_reg_dev_count(backend);
      for (std::size_t i = 0; i < count; ++i) devices.push_back(functions.backend_reg_dev_get(backend, i));
    } catch (const std::exception&) {
      continue;  // a driver that cannot start has no cards
    }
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
