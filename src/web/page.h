// The files of the web page, which are built into the program.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

namespace snug::web {

struct File {
  std::string_view content_type;
  std::string_view bytes;
};

std::optional<File> find_file(std::string_view name);

// They go with each file. The page runs only its own scripts, makes no HTML of a string, and reaches no other host.
inline constexpr auto headers = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
     "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"},
    {"Referrer-Policy", "same-origin"},
    {"Cache-Control", "no-cache"},
});

}  // namespace snug::web
