#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "os/channel.h"
#include "os/file.h"
#include "os/posix/descriptor.h"
#include "os/posix/dialect.h"
#include "os/test_support.h"

namespace snug::os {
namespace {

using testing::HasSubstr;

int cached_pages(const Descriptor& file, Bytes size) {
  void* view = ::mmap(nullptr, size, PROT_NONE, MAP_SHARED, file.get(), 0);
  std::vector<PageState> pages(divide_up(size, page_size()));
  EXPECT_EQ(::mincore(view, size, pages.data()), 0);
  ::munmap(view, size);
  return static_cast<int>(std::count_if(pages.begin(), pages.end(), [](auto state) { return (state & 1) != 0; }));
}

TEST(InputFile, DirectReadsAreRightAndLeaveThePageCacheAsItWas) {
  const std::string content = random_text(300'001);
  const Folder folder(Tree{{"/file", content}});
  const InputFile file(folder.path() + "/file");
  const Descriptor observer(::open(file.path().c_str(), O_RDONLY));
  ::fsync(observer.get());
  for (const bool cold : {false, true}) {
    if (cold) drop_from_cache(observer.get(), 0, 0);
    const int cached = cached_pages(observer, content.size());
    expect_right_direct_reads(file, content);
    EXPECT_EQ(cached_pages(observer, content.size()), cached);
  }
}

TEST(InputFile, APipeIsRefusedWithoutWaitingForAWriter) {
  const Folder folder;
  const std::string& path = folder.path();
  ASSERT_EQ(::mkfifo((path + "/pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { return InputFile(path + "/pipe"); }), HasSubstr("/pipe is a pipe"));
}

TEST(Bell, AnyNumberOfRingsEndsOneWait) {
  const Bell bell;
  for (int ring = 0; ring < 70'000; ++ring) bell.ring();  // more than a pipe holds
  bell.wait(Channel::forever);
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  Channel near{Descriptor(ends[0])};
  Channel far{Descriptor(ends[1])};
  far.send("after the rings");
  EXPECT_EQ(near.receive(Channel::forever, &bell), "after the rings");
  bell.ring();
  EXPECT_EQ(near.receive(Channel::forever, &bell), std::nullopt);
}

TEST(Channel, LargeMessagesCrossBothWaysAtOnceAndATornOneIsDropped) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  Channel near{Descriptor(ends[0])};
  std::optional<Channel> far(std::in_place, Descriptor(ends[1]));
  const std::vector<std::string> sent = {"a", random_text(2 * MiB), "", "b"};
  for (const std::string& message : sent) {
    near.send(message);
    far->send(message);
  }
  std::vector<std::string> at_near;
  std::vector<std::string> at_far;
  for (int turn = 0; turn < 1000; ++turn) {
    if (const auto message = near.receive({})) at_near.emplace_back(*message);
    if (const auto message = far->receive({})) at_far.emplace_back(*message);
  }
  EXPECT_TRUE(at_near == sent && at_far == sent);

  far->send("last");
  far->send(sent[1]);
  far.reset();
  near.send("to no one");
  EXPECT_EQ(near.receive(Channel::forever), "last");
  EXPECT_FALSE(near.ended());
  EXPECT_EQ(near.receive(Channel::forever), std::nullopt);
  EXPECT_TRUE(near.ended());
  EXPECT_THAT(error_of([&] { near.send(std::string(Channel::max_message + 1, 0)); }), HasSubstr("over the limit"));
}

}  // namespace
}  // namespace snug::os
