#include "web/page.h"

namespace snug::web {

std::string_view embedded_file(std::string_view file_name);

std::optional<File> find_file(std::string_view name) {
  const std::string_view bytes = embedded_file(name);
  if (bytes.empty()) return std::nullopt;
  if (name.ends_with(".html")) return File{"text/html; charset=utf-8", bytes};
  if (name.ends_with(".css")) return File{"text/css; charset=utf-8", bytes};
  if (name.ends_with(".svg")) return File{"image/svg+xml", bytes};
  return File{"text/javascript; charset=utf-8", bytes};
}

}  // namespace snug::web
