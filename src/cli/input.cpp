#include "cli/input.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "os/memory.h"
#include "os/terminal.h"

namespace snug::cli {

std::string read_standard_input() {
  constexpr Bytes copies = 8;  // on its way through the template, while strings grow
  const os::HostMemory memory = os::read_host_memory();
  std::string text;
  std::array<char, 16 * KiB> buffer{};
  while (const std::size_t count = os::read_input(buffer)) {
    if (text.size() + count > max_input) fail("the input is longer than the limit of {}", format_bytes(max_input));
    if ((text.size() + count) * copies > memory.available) {
      fail(Failure::memory, "the input is longer than {}, which is too much for the {} available, limited by {}",
           format_bytes(text.size()), format_bytes(memory.available), memory.limited_by);
    }
    text.append(buffer.data(), count);
  }
  return text;
}

std::string read_small_file(const std::filesystem::path& path, Bytes limit) {
  std::string text(limit + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (file.good()) fail("{} is longer than the limit of {}", path.string(), format_bytes(limit));
  if (!file.eof()) fail("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  text.resize(static_cast<std::size_t>(file.gcount()));
  return text;
}

}  // namespace snug::cli
