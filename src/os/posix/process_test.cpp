#include "os/process.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "os/file_lock.h"
#include "os/posix/descriptor.h"
#include "os/program.h"
#include "os/test_support.h"

namespace snug::os {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view child_argument = "--child";

std::string ask(ChildProcess& child, std::string_view order) {
  child.channel().send(order);
  return std::string(child.channel().receive(Channel::forever).value_or("no answer"));
}

// Each order is a word and its object.
void obey_orders(Channel parent) {
  std::optional<ChildProcess> child;
  Pages held;
  while (const auto order = parent.receive(Channel::forever)) {
    const std::string_view word = order->substr(0, order->find(' '));
    const std::string object(order->substr(word.size() + 1));
    if (word == "exit") std::_Exit(std::stoi(object));
    if (word == "raise") std::raise(std::stoi(object));
    if (word == "is-open") parent.send(::fcntl(std::stoi(object), F_GETFD) == -1 ? "no" : "yes");
    if (word == "delegate") parent.send(ask(child.emplace(child_argument), object));
    if (word == "fill") {
      held = Pages(std::stoul(object));
      std::memset(held.bytes().data(), 1, held.bytes().size());
      parent.send("filled");
    }
    if (word == "lock-and-hang") {
      const FileLock lock(object, [] {});
      parent.send("locked");
      std::this_thread::sleep_for(10min);
    }
  }
}

TEST(ChildProcess, ItsEndingNamesTheCause) {
  const auto ending_after = [](const std::string& order) {
    ChildProcess child(child_argument);
    EXPECT_EQ(ask(child, order), "no answer");
    EXPECT_TRUE(child.channel().ended());
    return child.end();
  };
  EXPECT_EQ(ending_after("exit 7").description, "exited with status 7");
  const Ending terminated = ending_after(fmt::format("raise {}", SIGTERM));
  EXPECT_THAT(terminated.description, testing::StartsWith("was ended by signal 15"));
  EXPECT_FALSE(terminated.killed);
  EXPECT_TRUE(ending_after(fmt::format("raise {}", SIGKILL)).killed);
}

TEST(ChildProcess, ItsMemoryIsReadInBytes) {
  ChildProcess child(child_argument);
  ASSERT_EQ(ask(child, fmt::format("fill {}", 32 * MiB)), "filled");
  const auto plausible = testing::AllOf(testing::Gt(30 * MiB), testing::Lt(4 * GiB));
  const int id = child.id();
  EXPECT_THAT(anonymous_resident_bytes(id), plausible);
  EXPECT_THAT(child.end().peak_resident, plausible);
  EXPECT_EQ(anonymous_resident_bytes(id), 0U);
}

TEST(ChildProcess, InheritsOnlyStandardErrorAndIgnoresCtrlC) {
  const Descriptor careless(::fcntl(STDERR_FILENO, F_DUPFD, 50));
  ChildProcess child(child_argument);
  ::kill(child.id(), SIGINT);
  EXPECT_EQ(ask(child, fmt::format("is-open {}", careless.get())), "no");
  EXPECT_EQ(ask(child, "is-open 2"), "yes");
}

TEST(ChildProcess, DiesWithItsParentThoughItIsNotListening) {
  const Folder folder;
  const std::string path = folder.path() + "/lock";
  ChildProcess parent(child_argument);
  ASSERT_EQ(ask(parent, "delegate lock-and-hang " + path), "locked");
  const auto try_lock = [&](int tries) {
    return error_of([&] {
      const FileLock lock(path, [&] {
        if (--tries == 0) fail("it lives");
      });
    });
  };
  EXPECT_EQ(try_lock(6), "it lives");
  parent.end();
  EXPECT_EQ(try_lock(600), "no error");
}

TEST(ChildProcess, CannotBeStartedFromAShell) {
  for (const char* third_descriptor : {"3<&-", "3</dev/null"}) {
    const std::string command = fmt::format("'{}' {} {}", program_path().string(), child_argument, third_descriptor);
    const int status = std::system(command.c_str());
    EXPECT_EQ(WEXITSTATUS(status), 2) << third_descriptor;
  }
}

}  // namespace
}  // namespace snug::os

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == snug::os::child_argument) {
    try {
      snug::os::obey_orders(snug::os::join_parent("snug-test"));
      return 0;
    } catch (const snug::Error& error) {
      return error.failure() == snug::Failure::usage ? 2 : 1;
    }
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
