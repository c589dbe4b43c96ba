// The process that a rank starts on a host other than the leader. It describes the host, and runs its share.
#pragma once

#include <filesystem>
#include <string_view>

namespace snug::scheduler {

inline constexpr std::string_view share_argument = "--internal-share";
int share_main(std::filesystem::path (*find_store)());

}  // namespace snug::scheduler
