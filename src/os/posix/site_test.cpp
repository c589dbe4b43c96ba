#include "os/site.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <thread>

#include "os/external_program.h"
#include "os/listener.h"
#include "os/test_support.h"

namespace snug::os {
namespace {

TEST(Listener, OnlyItsUserCanReachItAndItLeavesNothing) {
  std::filesystem::path folder;
  {
    const Listener listener;
    folder = std::filesystem::path(listener.path()).parent_path();
    EXPECT_EQ(std::filesystem::status(folder).permissions(), std::filesystem::perms::owner_all);
    EXPECT_FALSE(listener.accept(std::chrono::milliseconds(0)));
    Channel caller = connect_to(listener.path());
    caller.send("hello");
    EXPECT_EQ(listener.accept(std::chrono::minutes(1)).value().receive(std::chrono::minutes(1)), "hello");
  }
  EXPECT_FALSE(std::filesystem::exists(folder));
  EXPECT_THAT(error_of([&] { return connect_to((folder / "line").string()); }), testing::HasSubstr("cannot open"));
}

TEST(ExternalProgram, GetsItsArgumentsAsTheyAreAndIsHeard) {
  ExternalProgram program({"echo", "a  b;", "$HOME"});
  while (program.running()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(program.output(), "a  b; $HOME\n");
  EXPECT_THAT(error_of([] { return ExternalProgram({"snug-has-no-such-program"}); }),
              testing::HasSubstr("cannot start snug-has-no-such-program"));
}

TEST(Site, KnowsItsOwnNames) {
  EXPECT_TRUE(is_this_host(host_name()));
  EXPECT_TRUE(is_this_host("127.0.0.1"));
}

}  // namespace
}  // namespace snug::os
