// What the system has counted for this process and those around it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/bytes.h"
#include "os/system_files.h"

namespace snug::os {

// What this process's reads have fetched from a disk, and not from the page cache or a hole. 0 where none counts it.
Bytes bytes_from_storage();

// Tells the file system that holds `path` from the machine's others. Empty if there is no such path.
std::string file_system_id(const std::filesystem::path& path);

// How many processes the kernel has killed for lack of memory: in this cgroup, or else on the machine.
std::uint64_t kills_for_memory(const SystemFiles& files = {});

// Makes `peak_resident_bytes` start again from what this process holds now.
void restart_resident_peak();

}  // namespace snug::os
