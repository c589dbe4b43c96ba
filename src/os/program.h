#pragma once

#include <filesystem>

namespace snug::os {

// The running program's own file: absolute, with every link followed. Throws if the system does not tell.
std::filesystem::path program_path();

}  // namespace snug::os
