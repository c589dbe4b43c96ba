#include "backends/gpu/ggml/library.h"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/cards.h"
#include "backends/gpu/ggml/failures.h"
#include "os/host_facts.h"
#include "os/program.h"
#include "os/shared_library.h"

namespace snug::gpu {
namespace {

namespace fs = std::filesystem;

struct BackendName {
  const char* in_file;
  const char* in_function;  // that registers it
};

// The fastest first.
constexpr auto backend_names =
    std::to_array<BackendName>({{"cuda", "cuda"}, {"hip", "cuda"}, {"metal", "metal"}, {"vulkan", "vk"}});

// From the program's own folder. On Windows, whoever likes may make a folder next to that one.
#ifdef _WIN32
constexpr std::array library_folders = {"."};
#else
constexpr std::array library_folders = {"lib/snug", "../lib/snug", "."};
#endif

Ggml functions;

// Links are followed, since a backend looks for its toolkit's libraries beside its real file.
std::optional<fs::path> library_in(const fs::path& folder, std::string_view name) {
  for (const std::string& file :
       {fmt::format("libggml-{}.so", name), fmt::format("libggml-{}.dylib", name), fmt::format("ggml-{}.dll", name)}) {
    std::error_code ignored;
    if (fs::exists(folder / file, ignored)) return fs::canonical(folder / file);
  }
  return std::nullopt;
}

// All come from one folder, so that two builds of ggml are never mixed.
fs::path library_folder() {
  const fs::path own = os::program_path().parent_path();
  for (const char* folder : library_folders) {
    if (library_in(own / folder, "base")) return own / folder;
  }
  fail("ggml-base is in none of these folders of {}: {}", own.string(), fmt::join(library_folders, ", "));
}

template <class Function>
void find(const os::SharedLibrary& library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(library.find(name));
  if (function == nullptr) fail("ggml-base has no {}", name);
}

void load_base(const fs::path& folder) {
  // Loading installs a handler that starts gdb, which prints to stdout.
  const std::terminate_handler ours = std::get_terminate();
  const os::SharedLibrary library(library_in(folder, "base").value().string());
  std::set_terminate(ours);
#define SNUG_GGML_FIND(name) find(library, "ggml_" #name, functions.name);
  SNUG_GGML_FUNCTIONS(SNUG_GGML_FIND)
#undef SNUG_GGML_FIND
  functions.gated_delta_net = library.find("ggml_gated_delta_net");
  catch_messages();
}

void load_backend(const fs::path& folder, const BackendName& name, std::vector<ggml_backend_dev_t>& devices) {
  const std::optional<fs::path> file = library_in(folder, name.in_file);
  if (!file) return;
  const Activity activity(name.in_function);
  write_to_log(fmt::format("loading {}\n", file->string()));
  const os::SharedLibrary library(file->string());
  // Only a build that is made for loading at run time has the first.
  void* entry = library.find("ggml_backend_init");
  if (entry == nullptr) entry = library.find(fmt::format("ggml_backend_{}_reg", name.in_function));
  ggml_backend_reg_t backend = entry == nullptr ? nullptr : reinterpret_cast<ggml_backend_reg_t (*)()>(entry)();
  if (backend == nullptr) fail("{} finds no driver", file->string());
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
  fs::path folder;
  if (!may_have_cards() || !succeeds([&] { load_base(folder = library_folder()); })) return devices;
  for (const BackendName& name : backend_names) succeeds([&] { load_backend(folder, name, devices); });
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
