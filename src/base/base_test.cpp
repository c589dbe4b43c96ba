#include <gtest/gtest.h>

#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/half.h"
#include "base/strings.h"

namespace snug {
namespace {

TEST(Bytes, ReadsSizesAsPeopleTypeThem) {
  for (const char* text : {"8G", "8g", "8GiB", " 8 gib\r\n", "8Gi", "8192M", "8589934592", "8589934592 B"}) {
    EXPECT_EQ(parse_bytes(text), 8 * GiB) << text;
  }
  EXPECT_EQ(parse_bytes("7.5 GB"), 7'500'000'000);
  for (const char* text : {"", "G", "-1G", "7,5G", "8 gigs", "1e3", "nan", "inf", "99999999999T", "8G 2"}) {
    EXPECT_THROW(parse_bytes(text), Error) << text;
  }
}

TEST(Bytes, PrintsSizesAndChecksArithmetic) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536 * MiB), "1.50 GiB");
  EXPECT_EQ(format_bytes(UINT64_MAX), "16.0 EiB");
  EXPECT_THROW(checked_add(UINT64_MAX, 1), Error);
  EXPECT_THROW(checked_multiply(4 * GiB, 4 * GiB), Error);
}

TEST(Strings, DecodesOnlyWholeEscapes) {
  EXPECT_EQ(percent_decoded("a%20b%C3%a9"), "a bé");
  EXPECT_EQ(percent_decoded("%zz%1z%-1%%4"), "%zz%1z%-1%%4");
}

TEST(Strings, ReadsTextAsAnySystemSavesIt) {
  EXPECT_EQ(with_plain_line_ends(without_byte_order_mark("\xEF\xBB\xBFone\r\ntwo\r\r\n")), "one\ntwo\n\n");
}

TEST(Half, EveryValueComesBackAndTiesGoToEven) {
  EXPECT_EQ(from_f16(0x3c00), 1);
  EXPECT_EQ(from_f16(0x8001), -0x1p-24F);
  EXPECT_EQ(to_f16(65520), 0x7c00);
  EXPECT_TRUE(std::isnan(from_f16(to_f16(NAN))));
  EXPECT_EQ(to_bf16(1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(from_bf16(to_bf16(1 + 0x3p-8F)), 1 + 0x1p-6F);
  for (std::uint16_t half = 0; half < 0x7bff; ++half) {
    ASSERT_EQ(to_f16(-from_f16(half)), half | 0x8000);
    const float middle = (from_f16(half) + from_f16(half + 1)) / 2;
    ASSERT_EQ(to_f16(middle), half + half % 2);
    ASSERT_EQ(to_f16(std::nextafter(middle, 0.0F)), half);
  }
}

}  // namespace
}  // namespace snug
