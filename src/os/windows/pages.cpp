// Large pages need a privilege that users lack, so a long run is only aligned for them.
#include "os/pages.h"

#include "base/error.h"
#include "os/windows/win32.h"

namespace snug::os {

Bytes page_size() { return 4 * KiB; }

Pages::Pages(Bytes size) {
  if (size == 0) return;
  const Bytes alignment = size >= huge_page ? huge_page : 1;
  auto* reserved =
      static_cast<std::byte*>(VirtualAlloc(nullptr, checked_add(size, alignment - 1), MEM_RESERVE, PAGE_NOACCESS));
  const auto address = reinterpret_cast<std::uintptr_t>(reserved);
  std::byte* start = reserved + (round_up(address, alignment) - address);
  if (reserved == nullptr || VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE) == nullptr) {
    const DWORD error = GetLastError();
    if (reserved != nullptr) VirtualFree(reserved, 0, MEM_RELEASE);
    fail(Failure::memory, "the system refused {} of memory: {}", format_bytes(size), error_text(error));
  }
  bytes_ = {start, size};
}

void Pages::truncate(Bytes size) {
  const Bytes kept = round_up(size, page_size());
  if (kept < bytes_.size()) VirtualFree(bytes_.data() + kept, bytes_.size() - kept, MEM_DECOMMIT);
  bytes_ = bytes_.first(size);
}

Pages::~Pages() {
  MEMORY_BASIC_INFORMATION region{};
  if (bytes_.data() != nullptr && VirtualQuery(bytes_.data(), &region, sizeof region) != 0) {
    VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
  }
}

}  // namespace snug::os
