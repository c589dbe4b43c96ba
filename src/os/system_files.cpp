#include "os/system_files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/strings.h"

namespace snug::os {

std::string SystemFiles::read(const std::string& path) const {
  const auto close = [](std::FILE* opened) { std::fclose(opened); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen((root_ + path).c_str(), "rb"), close);
  std::string text;
  std::array<char, 4096> buffer{};
  while (file && std::ferror(file.get()) == 0) {
    text.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (std::feof(file.get()) != 0) return text;
  }
  const int error = errno;
  if (error != EMFILE && error != ENFILE && error != ENOMEM && error != EIO) return "";
  fail(error == ENOMEM ? Failure::memory : Failure::failed, "cannot read {}: {}", path,
       std::generic_category().message(error));
}

std::string SystemFiles::read_if_possible(const std::string& path) const {
  try {
    return read(path);
  } catch (const std::exception&) {
    return "";
  }
}

std::optional<std::uint64_t> SystemFiles::number(const std::string& path) const { return leading_number(read(path)); }

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) pieces.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::optional<std::uint64_t> leading_number(std::string_view text) {
  const std::string_view digits = trimmed(text);
  std::uint64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

std::string_view value_of(std::string_view text, std::string_view key) {
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with(key)) continue;
    const std::size_t value = line.find_first_not_of(" \t:", key.size());
    if (value != key.size() && value != std::string_view::npos) return line.substr(value);
  }
  return {};
}

}  // namespace snug::os
