#include "scheduler/digest.h"

#include <array>
#include <functional>

#include "os/pages.h"
#include "scheduler/remembered.h"

namespace snug::scheduler {
namespace {

constexpr std::chrono::years digest_lifetime(1);

class RunReader {
 public:
  std::string_view read(const os::InputFile& file, Stretch run) const {
    const std::span<const std::byte> bytes = file.read_direct(run.offset, run.size, buffer_.bytes());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

 private:
  os::Pages buffer_{most_asked_bytes + os::InputFile::direct_slack};
};

}  // namespace

std::uint64_t digest_of(const os::InputFile& file, std::span<const Stretch> stretches) {
  const os::FileVersion version = file.version();
  std::string subject = fmt::format("{} {} {}", version.number, version.size, version.modified_nanoseconds);
  for (const auto& [offset, size] : stretches) subject += fmt::format(" {}+{}", offset, size);
  const Record record("digest", subject);
  if (const auto known = record.recall(1)) return known->front();

  const RunReader reader;
  const std::hash<std::string_view> hash;
  std::array<std::uint64_t, 2> chain{};  // the digest so far, and the next run's
  for_each_run(stretches, [&](Stretch run) {
    chain[1] = hash(reader.read(file, run));
    chain[0] = hash({reinterpret_cast<const char*>(chain.data()), sizeof chain});
  });
  file.check_unchanged();
  record.remember(std::span(chain).first(1), digest_lifetime);
  return chain[0];
}

std::string read_stretch(const os::InputFile& file, Stretch stretch) {
  if (stretch.size > most_asked_bytes) fail("a message from another host is damaged");
  return std::string(RunReader().read(file, stretch));
}

}  // namespace snug::scheduler
