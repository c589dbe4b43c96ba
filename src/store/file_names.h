// The parts of a model's name, as the names of files.
#pragma once

#include <string>
#include <string_view>

namespace snug::store {

// Windows forbids ':', drops a last '.', and takes names such as CON and NUL for devices. These get a %XX, as in a URL.
std::string escaped_for_windows(std::string_view part);

}  // namespace snug::store
