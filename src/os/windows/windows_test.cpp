#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "os/file_lock.h"
#include "os/output_file.h"
#include "os/process.h"
#include "os/program.h"
#include "os/test_support.h"
#include "os/windows/limits.h"
#include "os/windows/win32.h"

namespace snug::os {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr std::string_view as_child = "--child";

constexpr MemoryReadings desktop = {
    .physical = 32 * GiB, .physical_available = 20 * GiB, .commit_limit = 48 * GiB, .commit_available = 30 * GiB};

TEST(WindowsMemory, ThePageFileIsNotCountedButLeavesRoomForCards) {
  const HostMemory memory = host_memory_from(desktop);
  EXPECT_EQ(memory.available, 20 * GiB);
  EXPECT_EQ(memory.swap, 16 * GiB);
  EXPECT_EQ(memory.spare_commit, 10 * GiB);
}

TEST(WindowsMemory, TheCommitLimitMayComeBeforeTheMemory) {
  MemoryReadings readings = desktop;
  readings.commit_available = 3 * GiB;
  const HostMemory memory = host_memory_from(readings);
  EXPECT_EQ(memory.available, 3 * GiB);
  EXPECT_EQ(memory.spare_commit, 0U);
  EXPECT_THAT(memory.limited_by, HasSubstr("48.0 GiB commit limit"));
}

TEST(WindowsMemory, TheTightestLimitOfAJobIsNamed) {
  MemoryReadings readings = desktop;
  readings.committed_by_job = 3 * GiB;
  readings.committed = readings.resident = GiB;
  const auto expect = [&](Bytes available, Bytes spare, const char* name) {
    const HostMemory memory = host_memory_from(readings);
    EXPECT_EQ(memory.available, available);
    EXPECT_EQ(memory.spare_commit, spare);
    EXPECT_THAT(memory.limited_by, HasSubstr(name));
  };
  readings.job.commit_of_all = 8 * GiB;
  expect(5 * GiB, 0, "8.00 GiB memory limit of this job");
  readings.job.commit_of_each = 5 * GiB;
  expect(4 * GiB, 0, "5.00 GiB limit for each process");
  readings.job.resident_of_each = 2 * GiB;
  expect(GiB, 3 * GiB, "2.00 GiB working set limit");
  readings.committed_by_job = 9 * GiB;
  expect(0, 0, "8.00 GiB memory limit of this job");
}

TEST(WindowsPaths, AreUtf8BothWays) {
  const std::string name = "Zoë 模型 🦙";
  EXPECT_EQ(std::filesystem::path(name).native(), L"Zoë 模型 🦙");
  EXPECT_EQ(std::filesystem::path(name).string(), name);
  EXPECT_EQ(GetACP(), UINT{CP_UTF8});
}

TEST(WindowsFiles, OneThatIsOpenIsReplacedAndItsReaderKeepsTheOldBytes) {
  const Folder folder(Tree{{"/blob", "old"}, {"/partial", "newer"}});
  const InputFile reader(folder.path() + "/blob");
  move_into_place(folder.path() + "/partial", reader.path());
  EXPECT_EQ(InputFile(reader.path()).size(), 5U);
  std::string text(3, 0);
  reader.read(0, std::as_writable_bytes(std::span(text)));
  EXPECT_EQ(text, "old");
}

TEST(WindowsFiles, OffsetsGoPastFourGibibytes) {
  const Folder folder;
  const std::string path = folder.path() + "/large";
  OutputFile(path).write(4 * GiB + 5, std::as_bytes(std::span("end", 3)));
  EXPECT_EQ(std::filesystem::file_size(path), 4 * GiB + 8);
  const Pages buffer(64 * KiB);
  EXPECT_EQ(std::memcmp(InputFile(path).read_direct(4 * GiB + 5, 3, buffer.bytes()).data(), "end", 3), 0);
}

// Anything but an order comes back as it is.
void serve_orders(Channel parent) {
  std::optional<ChildProcess> child;
  while (const auto order = parent.receive(Channel::forever)) {
    const std::string object(order->substr(order->find(' ') + 1));
    if (order->starts_with("exit ")) ExitProcess(std::stoul(object, nullptr, 0));
    if (order->starts_with("delegate ")) {
      child.emplace(as_child).channel().send(object);
      parent.send(child->channel().receive(Channel::forever).value_or(""));
    } else if (order->starts_with("lock-and-hang ")) {
      const FileLock lock(object, [] {});
      parent.send("locked");
      std::this_thread::sleep_for(10min);
    } else {
      parent.send(*order);
    }
  }
}

TEST(WindowsChild, LargeMessagesCrossBothWaysAtOnce) {
  ChildProcess child(as_child);
  const std::vector<std::string> messages = {"a", random_text(2 * MiB), "", random_text(MiB), "b"};
  for (const std::string& message : messages) child.channel().send(message);
  for (const std::string& message : messages) EXPECT_TRUE(child.channel().receive(Channel::forever) == message);

  const Bell bell;
  bell.ring();
  EXPECT_EQ(child.channel().receive(Channel::forever, &bell), std::nullopt);
  EXPECT_EQ(child.channel().receive(10ms), std::nullopt);
  EXPECT_FALSE(child.channel().ended());
}

TEST(WindowsChild, ItsEndingNamesTheCause) {
  const auto ending_with = [](const std::string& status) {
    ChildProcess child(as_child);
    child.channel().send("exit " + status);
    EXPECT_EQ(child.channel().receive(Channel::forever), std::nullopt);
    EXPECT_TRUE(child.channel().ended());
    child.channel().send("to no one");
    return child.end();
  };
  EXPECT_EQ(ending_with("7").description, "exited with status 7");
  EXPECT_EQ(ending_with("0xC0000005").description, "crashed (exception 0xC0000005)");
  EXPECT_TRUE(ending_with("0xC000012D").for_memory);
  EXPECT_TRUE(ChildProcess(as_child).end().killed);
}

TEST(WindowsChild, DiesWithItsParentAndLetsGoOfItsLock) {
  const Folder folder;
  const std::string path = folder.path() + "/lock";
  const auto is_free_within = [&](int tries) {
    return error_of([&] { FileLock(path, [&] { tries-- > 0 ? void() : fail("held"); }); }) != "held";
  };
  ChildProcess parent(as_child);
  parent.channel().send("delegate lock-and-hang " + path);
  ASSERT_EQ(parent.channel().receive(Channel::forever), "locked");
  EXPECT_FALSE(is_free_within(5));
  parent.end();
  EXPECT_TRUE(is_free_within(600));
}

}  // namespace
}  // namespace snug::os

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == snug::os::as_child) {
    snug::os::serve_orders(snug::os::join_parent("snug-test"));
    return 0;
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
