// The parts of a model's name, as the names of files.
#pragma once

#include <string>
#include <string_view>

namespace snug::store {

// Windows forbids ':', drops a last '.', and takes names such as CON and NUL for devices. These get a %XX, as in a URL.
std::string escaped_for_windows(std::string_view part);

// No part of a name holds a '%', so this is safe on every system.
std::string without_escapes(std::string_view file_name);

}  // namespace snug::store
