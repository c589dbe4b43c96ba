// Where the systems' users expect different things.
#pragma once

#include <string_view>

namespace snug::os {

#ifdef _WIN32
inline constexpr bool is_windows = true;
#else
inline constexpr bool is_windows = false;
#endif

inline constexpr const char* home_variable = is_windows ? "USERPROFILE" : "HOME";
inline constexpr const char* cache_variable = is_windows ? "LOCALAPPDATA" : "XDG_CACHE_HOME";
inline constexpr std::string_view path_separators = is_windows ? "/\\" : "/";

}  // namespace snug::os
