// Images that a typed message names, as in: what is in ./cat.png?
#pragma once

#include <string>
#include <vector>

#include "cli/console.h"

namespace snug::cli {

// Takes the paths of images that exist out of the text, and returns the files' bytes. A path has a slash in it. It may
// be quoted or have its blanks escaped, as a terminal writes it for a file that is dropped there.
std::vector<std::string> take_images(std::string& text, Console& console);

}  // namespace snug::cli
