#include "os/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "base/error.h"
#include "os/posix/descriptor.h"

namespace snug::os {

Bytes page_size() { return static_cast<Bytes>(::sysconf(_SC_PAGESIZE)); }

Pages::Pages(Bytes size) {
  if (size == 0) return;
  const bool huge = size >= huge_page;
  const Bytes spare = huge ? huge_page : 0;
  void* mapping = ::mmap(nullptr, checked_add(size, spare), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    const std::string cause = error_text();
    fail(Failure::memory, "the system refused {} of memory: {}", format_bytes(size), cause);
  }
  auto* start = static_cast<std::byte*>(mapping);
  if (huge) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    const Bytes before = round_up(address, huge_page) - address;
    if (before != 0) ::munmap(start, before);
    start += before;
    ::munmap(start + round_up(size, page_size()), spare - before);
#ifdef MADV_HUGEPAGE                        // FreeBSD gives them unasked
    ::madvise(start, size, MADV_HUGEPAGE);  // without them it is only slower
#endif
  }
  bytes_ = {start, size};
}

void Pages::truncate(Bytes size) {
  const Bytes kept = round_up(size, page_size());
  if (kept < bytes_.size()) ::munmap(bytes_.data() + kept, bytes_.size() - kept);
  bytes_ = bytes_.first(size);
}

Pages::~Pages() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace snug::os
