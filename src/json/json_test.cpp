#include <gmock/gmock.h>

#include <limits>

#include "base/error.h"
#include "json/value.h"

namespace snug::json {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Json, KeepsOrderAndKinds) {
  const std::string text = R"({"b":[1,-2.5,1.0,true,null],"a":{"é\n":""},"c":9223372036854775807})";
  EXPECT_EQ(dump(parse(text)), text);
  EXPECT_EQ(parse("\xEF\xBB\xBF\r\n" + text), parse(text));
  EXPECT_EQ(*parse(R"({"a":1,"a":2})").find("a"), Value(2));
  EXPECT_EQ(parse("9223372036854775808"), Value(0x1p63));
}

TEST(Json, WritesWhatEveryReaderTakes) {
  EXPECT_EQ(dump(Array{"a\xFF", std::numeric_limits<double>::infinity(), 0.1F}), "[\"a\uFFFD\",null,0.1]");
}

TEST(Json, NamesTheFault) {
  const auto expect_refusal = [](const std::string& text, const char* message) {
    EXPECT_THAT([&] { parse(text, {.depth = 3, .values = 5}); }, ThrowsMessage<Error>(HasSubstr(message))) << text;
  };
  expect_refusal("", "unexpected end of input");
  expect_refusal("{\n\"a\" 1}", "line 2, column 5");
  expect_refusal("1e999", "overflow");
  expect_refusal("[[[[]]]]", "more than 3 deep");
  expect_refusal("[1,2,3,4,5]", "more than 5 values");
  EXPECT_EQ(dump(parse("[[[1,2]]]", {.depth = 3, .values = 5})), "[[[1,2]]]");
}

}  // namespace
}  // namespace snug::json
