#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "cli/console.h"
#include "cli/progress_display.h"
#include "cli/views.h"
#include "cli/word_wrapper.h"

namespace snug::cli {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr ProgressMeter::Time start;

int characters(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; }));
}

TEST(Printable, SpellsControlCharactersAndKeepsText) {
  EXPECT_EQ(printable("é°\t日本\r\n"), "é°\t日本\n");
  EXPECT_EQ(printable("\x1b[2J\b\x7f\u009b"), R"(\u001b[2J\u0008\u007f\u009b)");
  EXPECT_EQ(printable("\x9b|\xc2"), "\ufffd|\ufffd");
}

TEST(WordWrapper, BreaksBetweenWordsHoweverTheTextIsCut) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"one two three four\n", "one two\nthree four\n"},
      {"ééééé éééé é\n", "ééééé éééé\né\n"},
      {"日本語日本 語\n", "日本語日本\n語\n"},
      {"\tab c\n\n  d \n", "\tab\nc\n\n  d \n"},
      {"longerthanaline a bcdef\n", "longerthanaline a\nbcdef\n"},
      {"```c\nint x = 1 + 2;\n```\none two three\n", "```c\nint x = 1 + 2;\n```\none two\nthree\n"},
  };
  for (const auto& [text, wrapped] : cases) {
    for (std::size_t cut = 0; cut < text.size(); ++cut) {
      if (characters(text.substr(cut, 1)) == 0) continue;
      WordWrapper wrapper;
      const std::string first = wrapper.push(text.substr(0, cut), 10);
      EXPECT_EQ(first + wrapper.push(text.substr(cut), 10), wrapped);
    }
  }
}

TEST(ProgressMeter, PlainLinesStartLateAndAreFew) {
  ProgressMeter meter(Unit::bytes, false, start);
  std::vector<int> due;
  for (int tenth = 0; tenth < 130; ++tenth) {
    if (meter.update(tenth % 2 == 0 ? "one" : "other", 0, 9, start + tenth * 100ms)) due.push_back(tenth);
  }
  EXPECT_THAT(due, ElementsAre(20, 70, 120));
}

TEST(ProgressMeter, ABarWaitsHalfASecond) {
  ProgressMeter meter(Unit::bytes, true, start);
  EXPECT_FALSE(meter.update("loading", 0, 9, start + 499ms));
  EXPECT_TRUE(meter.update("loading", 0, 9, start + 500ms));
  EXPECT_FALSE(meter.update("loading", 1, 9, start + 599ms));
}

TEST(ProgressMeter, ThePaceLeavesOutWhatWasResumed) {
  ProgressMeter meter(Unit::bytes, false, start);
  meter.update("pulling\n\x1b", 500 * MiB, 1000 * MiB, start);
  meter.update("pulling\n\x1b", 520 * MiB, 1000 * MiB, start + 10s);
  EXPECT_EQ(meter.plain_line(), R"(pulling \u001b 52% 520.0 MiB/1000.0 MiB, 2.00 MiB/s, 4m00s left)");
  meter.update("waiting", 0, 0, start + 11s);
  EXPECT_EQ(meter.plain_line(), "waiting");
}

TEST(ProgressMeter, ABarNeverWraps) {
  for (const std::string& step : {std::string("loading"), std::string(200, 'x'), std::string("éééééééééééééééééééé")}) {
    for (const Bytes done : {Bytes{0}, 700 * MiB, GiB, 2 * GiB}) {
      ProgressMeter meter(Unit::bytes, true, start);
      meter.update(step, 0, GiB, start);
      meter.update(step, done, GiB, start + 3s);
      EXPECT_THAT(meter.bar_line(80), HasSubstr(done == 0 ? "░" : "█"));
      for (int columns = 1; columns < 200; ++columns) {
        const std::string line = meter.bar_line(columns);
        ASSERT_LT(characters(line), columns) << line;
        ASSERT_EQ(printable(line), line);
      }
    }
  }
}

TEST(PlanView, TheBarIsToScaleAndHidesNoShare) {
  const plan::DevicePlan device{
      .name = "cpu", .budget = 20 * GiB, .limited_by = "\x1b", .weights = 5 * GiB, .kv = 3 * GiB, .scratch = 1};
  const std::string view = plan_view({}, {.devices = {device}}, {}, {.columns = 24});
  EXPECT_THAT(view, HasSubstr("limited by \\u001b\n  █████▓▓▓▒···········\n"));
}

TEST(MachineView, ShowsEachCardUnderTheIdThatChoosesIt) {
  plan::Machine machine{.disk = {2e9},
                        .gpus = {{"big", 8 * GiB, 6 * GiB, 500e9, 4 * GiB}, {.name = "\x1b", .id = "CUDA1"}}};
  const std::string view = machine_view(machine);
  EXPECT_THAT(
      view, HasSubstr("Disk       2.0 GB/s\n\nGPU0       big\nMemory     8.00 GiB, 6.00 GiB free\nBuffers    up to 4"));
  EXPECT_THAT(view, HasSubstr("CUDA1      \\u001b\n"));
}

}  // namespace
}  // namespace snug::cli
