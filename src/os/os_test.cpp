// What holds on every system.
#include <gmock/gmock.h>

#include <cstring>

#include "os/file.h"
#include "os/memory.h"
#include "os/pages.h"
#include "os/test_support.h"

namespace snug::os {
namespace {

using testing::HasSubstr;

TEST(Pages, AreZeroedAlignedAndGivenBack) {
  const Bytes size = 32 * MiB + 1;
  const Bytes before = anonymous_resident_bytes();
  Pages pages(size);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(pages.bytes().data()) % Pages::huge_page, 0U);
  ASSERT_EQ(pages.bytes().size(), size);
  EXPECT_EQ(pages.bytes().back(), std::byte{0});
  std::memset(pages.bytes().data(), 1, size);
  const Bytes filled = anonymous_resident_bytes();
  EXPECT_GT(filled, before + 30 * MiB);
  pages = Pages();
  EXPECT_LT(anonymous_resident_bytes(), filled - 30 * MiB);
  EXPECT_GT(peak_resident_bytes(), before + 30 * MiB);
  EXPECT_THAT(error_of([] { return Pages(Bytes{1} << 60); }), HasSubstr("refused 1.00 EiB"));
}

TEST(InputFile, DirectReadsAreRightAtAnyOffsetAndSize) {
  const std::string content = random_text(300'001);
  const Folder folder(Tree{{"/file", content}});
  const InputFile file(folder.path() + "/file");
  expect_right_direct_reads(file, content);
}

TEST(InputFile, ErrorsNameThePathAndTheCause) {
  const Folder folder(Tree{{"/file", random_text(20'000)}});
  const std::string& path = folder.path();
  EXPECT_THAT(error_of([&] { return InputFile(path + "/none"); }), HasSubstr("/none: No such file"));
  EXPECT_THAT(error_of([&] { return InputFile(path); }), HasSubstr(path + " is a directory"));

  const InputFile file(path + "/file");
  std::filesystem::resize_file(file.path(), 5000);
  const Pages buffer(64 * KiB);
  EXPECT_THAT(error_of([&] { file.read(4000, buffer.bytes().first(2000)); }), HasSubstr("/file ends before byte 6000"));
  EXPECT_THAT(error_of([&] { file.read_direct(100, 19'000, buffer.bytes()); }), HasSubstr("cut short"));
}

}  // namespace
}  // namespace snug::os
