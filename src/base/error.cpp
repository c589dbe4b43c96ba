#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace snug {

void report_bug(const char* condition, const char* file, int line) {
  fmt::print(stderr, "snug has a bug: {} does not hold at {}:{}\n", condition, file, line);
  std::abort();
}

}  // namespace snug
