#include "backends/cpu/kv_format.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "backends/cpu/kernels/kernels.h"

namespace snug::cpu {
namespace {

using Floats = std::vector<float>;
constexpr int size = 64;

Floats through(const KvFormat& format, Floats page) {
  std::vector<std::byte> head(format.bytes(), std::byte{0xa5});
  for (int token = 0; token < page_tokens; ++token) format.store(head.data(), token, &page[token * size]);
  for (int token = 0; token < page_tokens; ++token) format.load(head.data(), token, &page[token * size]);
  return page;
}

std::vector<KvFormat> all_formats() {
  std::vector<KvFormat> formats;
  for (const gguf::Type type : {gguf::Type::f16, gguf::Type::q8_0, gguf::Type::q4_0}) {
    for (const KvPart part : {KvPart::keys, KvPart::values}) formats.push_back({type, part, size});
  }
  return formats;
}

TEST(KvFormat, TakesTheTypesBits) {
  for (const auto& [type, bits] :
       {std::pair(gguf::Type::f16, 16.0), {gguf::Type::q8_0, 8.5}, {gguf::Type::q4_0, 4.5}}) {
    EXPECT_EQ((KvFormat{type, KvPart::keys, size}.bytes()) * 8, bits * size * page_tokens);
  }
}

TEST(KvFormat, RoundsOnlyOnceAtAnyMagnitude) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  Floats page(size * page_tokens);
  for (int i = 0; i < std::ssize(page); ++i) page[i] = std::ldexp(normal(random), i / size - 44);
  page[size] = INFINITY;
  std::fill_n(page.begin(), size, 0);
  for (const KvFormat& format : all_formats()) {
    const Floats once = through(format, page);
    EXPECT_TRUE(std::ranges::all_of(once, [](float number) { return std::isfinite(number); }));
    for (int i = 44 * size; i < 45 * size; ++i) EXPECT_NEAR(once[i], page[i], 0.4);
    EXPECT_TRUE(through(format, once) == once) << gguf::info(format.type).name;
  }
}

TEST(KvFormat, HidesNoNaN) {
  Floats page(size * page_tokens, 1);
  page[3 * size + 40] = NAN;
  for (const KvFormat& format : all_formats()) {
    const Floats loaded = through(format, page);
    EXPECT_TRUE(std::isnan(loaded[3 * size + 40]));
    EXPECT_NEAR(loaded[4 * size + 40], 1, 1e-3);
  }
}

}  // namespace
}  // namespace snug::cpu
