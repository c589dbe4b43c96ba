#include <gtest/gtest.h>

#include <set>

#include "api/router.h"
#include "base/strings.h"
#include "text/unicode.h"

namespace snug::api {

std::string_view api_file(std::string_view file_name);

namespace {

std::string summary(std::string_view method, std::string_view path, bool needs_key) {
  return fmt::format("{} {}{}", lower_case(method), path, needs_key ? "" : " without a key");
}

TEST(OpenApi, NamesExactlyTheRoutersRoutes) {
  std::multiset<std::string> routed;
  for (const Route& route : all_routes()) routed.insert(summary(route.method, route.path, route.needs_key));

  const json::Value document = json::parse(api_file("openapi.json"));
  const json::Value& paths = *document.find("paths");
  std::multiset<std::string> described;
  for (const auto& [path, item] : *paths.object()) {
    const json::Value* operations = &item;
    if (const json::Value* alias = item.find("$ref")) {
      operations = paths.find(text::replaced(text::replaced(*alias->string(), "#/paths/", ""), "~1", "/"));
      ASSERT_NE(operations, nullptr) << path;
    }
    for (const auto& [method, operation] : *operations->object()) {
      described.insert(summary(method, path, operation.find("security") == nullptr));
    }
  }
  EXPECT_EQ(described, routed);
}

}  // namespace
}  // namespace snug::api
