#include "os/windows/win32.h"

#include <array>

#include "base/error.h"
#include "base/strings.h"

namespace snug::os {

std::string error_text(DWORD error) {
  // Windows has two codes for this, and its words for them speak of a file or path "specified".
  if (error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND) return "No such file or directory";
  std::array<wchar_t, 512> buffer{};
  const DWORD size =
      FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK,
                     nullptr, error, 0, buffer.data(), buffer.size(), nullptr);
  std::string text(trimmed(narrowed({buffer.data(), size})));
  if (text.ends_with('.')) text.pop_back();
  return text.empty() ? fmt::format("Windows error {}", error) : text;
}

void fail_to(const char* action, const std::filesystem::path& path) {
  const std::string cause = error_text();
  fail("cannot {} {}: {}", action, path.string(), cause);
}

std::wstring widened(std::string_view text) {
  std::wstring wide(text.size(), 0);
  const int size = static_cast<int>(text.size());
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string narrowed(std::wstring_view text) {
  std::string narrow(3 * text.size(), 0);
  const int size = static_cast<int>(text.size());
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), size, narrow.data(), 3 * size, nullptr, nullptr));
  return narrow;
}

Descriptor make_event(bool stays_set) {
  Descriptor event(CreateEventW(nullptr, stays_set ? TRUE : FALSE, FALSE, nullptr));
  if (!event) fail(Failure::memory, "the system refused an event: {}", error_text());
  return event;
}

BY_HANDLE_FILE_INFORMATION information_of(const wchar_t* path) {
  const Descriptor file(CreateFileW(path, 0, share_all, nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
  BY_HANDLE_FILE_INFORMATION information{};
  if (file) GetFileInformationByHandle(file.get(), &information);
  return information;
}

}  // namespace snug::os
