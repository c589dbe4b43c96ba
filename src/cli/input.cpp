#include "cli/input.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "os/memory.h"
#include "os/terminal.h"
#include "text/unicode.h"

namespace snug::cli {
namespace {

// `bytes` follow the byte order mark. A path is the standard library's one converter that is not deprecated.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units;
  for (; bytes.size() >= 2; bytes.remove_prefix(2)) {
    const auto high = static_cast<unsigned char>(bytes[big_endian ? 0 : 1]);
    const auto low = static_cast<unsigned char>(bytes[big_endian ? 1 : 0]);
    units += static_cast<char16_t>(high * 256 + low);
  }
  try {
    if (bytes.empty()) return std::filesystem::path(units).string();
  } catch (const std::runtime_error&) {
  }
  fail("the text starts as UTF-16, and cannot be read as that. Save it as UTF-8");
}

std::string as_utf8(std::string file) {
  std::string bytes = without_utf16(std::move(file));
  const std::size_t valid = std::min(text::valid_prefix_size(bytes), bytes.find('\0'));
  if (valid == bytes.size()) return bytes;
  fail("line {} is not UTF-8 text. Save the file as UTF-8", std::count(bytes.data(), bytes.data() + valid, '\n') + 1);
}

}  // namespace

std::string without_utf16(std::string bytes) {
  const bool big_endian = bytes.starts_with("\xfe\xff");
  if (!big_endian && !bytes.starts_with("\xff\xfe")) return bytes;
  return from_utf16(std::string_view(bytes).substr(2), big_endian);
}

void require_room_for_input(Bytes size, const os::HostMemory& memory) {
  constexpr Bytes copies = 8;  // on its way through the template and the tokenizer, while strings grow
  if (size * copies <= memory.available) return;
  fail(Failure::memory, "the input is longer than {}, which is too much for the {} available, limited by {}",
       format_bytes(memory.available / copies), format_bytes(memory.available), memory.limited_by);
}

std::string read_standard_input() {
  const os::HostMemory memory = os::read_host_memory();
  std::string text;
  std::array<char, 16 * KiB> buffer{};
  while (const std::size_t count = os::read_input(buffer)) {
    if (text.size() + count > max_input) fail("the input is longer than the limit of {}", format_bytes(max_input));
    require_room_for_input(text.size() + count, memory);
    text.append(buffer.data(), count);
  }
  return text;
}

std::string read_small_file(const std::filesystem::path& path, Bytes limit) {
  std::string text;
  std::array<char, 16 * KiB> buffer{};
  std::ifstream file(path, std::ios::binary);
  while (file.good()) {
    file.read(buffer.data(), buffer.size());
    text.append(buffer.data(), static_cast<std::size_t>(file.gcount()));
    if (text.size() > limit) fail("{} is longer than the limit of {}", path.string(), format_bytes(limit));
  }
  if (!file.eof()) fail("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  return text;
}

std::string read_text_file(const std::filesystem::path& path, Bytes limit) {
  std::string bytes = read_small_file(path, limit);
  try {
    return as_utf8(std::move(bytes));
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace snug::cli
