// For code that runs in somebody else's process, as the shared library does. Windows lacks these.
#pragma once

#include <filesystem>

namespace snug::os {

// The file that holds this code: absolute, with every link followed. Empty if the system does not tell.
// It may have been loaded by a relative path, so ask before the working directory can change.
std::filesystem::path own_library_path();

// Differs in a child of fork(), which has none of its parent's threads.
int own_process_id();

// The calling thread leaves all signals to the others.
void block_all_signals();

}  // namespace snug::os
