// Every instruction set's kernels against plain sums in double precision.
#include "backends/cpu/kernels/kernels.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/cpu/attention.h"
#include "backends/cpu/projection.h"
#include "gguf/quantize.h"
#include "gguf/test_weights.h"
#include "os/processor.h"

namespace snug::cpu {

extern const Kernels emulated_avx512_kernels;
const Kernels& emulated_avx_vnni_kernels();

namespace {

using Floats = std::vector<float>;

std::vector<const Kernels*> testable_kernels() {
  std::vector<const Kernels*> kernels = available_kernels();
#if defined(__x86_64__)
  const os::InstructionSets sets = os::instruction_sets();
  if (sets.avx2 && !sets.avx512_vnni) kernels.push_back(&emulated_avx512_kernels);
  if (sets.avx2 && !sets.avx_vnni) kernels.push_back(&emulated_avx_vnni_kernels());
#endif
  return kernels;
}

Floats normal(std::size_t count, std::mt19937& random) {
  std::normal_distribution<float> number;
  Floats values(count);
  for (float& value : values) value = number(random);
  return values;
}

// Quantising these loses nothing, which leaves only the rounding of floats to allow for.
Floats whole_steps(std::size_t count, std::mt19937& random) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i)
    values[i] = (i % 32 == 5 ? 127 : static_cast<float>(random() % 255) - 127) / 64;
  return values;
}

struct TestMatrix {
  gguf::Type type;
  int rows;
  int columns;
  int experts;
  std::vector<std::byte> file;
  std::vector<std::byte> panels = {};

  Matrix in(Layout layout) {
    const Matrix shape{type, Layout::panels, rows, columns};
    if (layout == Layout::file) return {type, layout, rows, columns, file.data()};
    panels.resize(shape.bytes() * experts);
    for (int expert = 0; expert < experts; ++expert) {
      pack({type, Layout::file, rows, columns, &file[shape.row_bytes() * expert * rows]},
           &panels[expert * shape.bytes()]);
    }
    return {type, layout, rows, columns, panels.data()};
  }

  Floats row(int index) const {
    Floats weights(columns);
    gguf::dequantize(type, &file[index * gguf::byte_size(type, columns)], weights);
    return weights;
  }
};

// Its size is a whole number of neither panels nor, where the type allows, chunks.
TestMatrix random_matrix(const gguf::TypeInfo& type, std::mt19937& random, int experts = 1) {
  const int rows = 19;
  const int columns = type.block_weights == 256 ? 768 : (type.block_weights == 32 ? 608 : 531);
  return {type.type, rows, columns, experts,
          gguf::test::random_weights(type.type, rows * columns * experts, 0.001F, random)};
}

struct Factor {
  Matrix matrix;  // further experts follow the first
  const float* bias = nullptr;
};

struct Product {
  Factor up;
  std::optional<Factor> gate;
  Kernels::Activate activate = nullptr;
};

class KernelsTest : public testing::TestWithParam<const Kernels*> {
 protected:
  // Each panel is a slice.
  Floats run(const Product& product, std::span<const float> inputs, int threads = 1, const Routing& routing = {}) {
    const Matrix& up = product.up.matrix;
    const Inputs shape{inputs.data(), static_cast<int>(inputs.size()) / up.columns, up.columns};
    const Sheet sheet{.rows = up.rows};
    Floats results(shape.rows * routing.products_per_input * up.rows, NAN);
    Projection projection{&sheet, {up.type, product.up.bias}, {}, product.activate, results.data()};
    if (product.gate) projection.gate = {product.gate->matrix.type, product.gate->bias};
    const os::Pages work(Multiplication::work_bytes(shape, {&projection, 1}, routing));
    ThreadPool pool(threads);
    const Multiplication multiplication(pool, *GetParam(), shape, {&projection, 1}, routing, work.bytes().data());
    for (int row = 0; row < up.rows; row += panel_rows) {
      std::vector<Operand> wave;
      for (int expert = 0; expert < routing.expert_count; ++expert) {
        const Slice slice{&sheet, expert, row, std::min(panel_rows, up.rows - row)};
        const auto part = [&](const Matrix& of) {
          return Matrix{of.type, of.layout, slice.rows, of.columns,
                        of.data + of.bytes() * expert + of.row_bytes() * row};
        };
        wave.push_back({slice, part(up), part(product.gate.value_or(product.up).matrix)});
      }
      multiplication.run(wave);
    }
    return results;
  }

  // `tolerance` is a share of the sum of the products' sizes.
  void expect_products(TestMatrix& matrix, const Floats& inputs, double tolerance) {
    const Floats results = run({.up = {matrix.in(Layout::panels)}}, inputs);
    for (int row = 0; row < matrix.rows; ++row) {
      const Floats weights = matrix.row(row);
      for (std::size_t input = 0; input < inputs.size() / matrix.columns; ++input) {
        double sum = 0;
        double size = 0;
        for (int i = 0; i < matrix.columns; ++i) {
          sum += static_cast<double>(weights[i]) * inputs[input * matrix.columns + i];
          size += std::abs(weights[i] * inputs[input * matrix.columns + i]);
        }
        ASSERT_NEAR(results[input * matrix.rows + row], sum, tolerance * size) << gguf::info(matrix.type).name;
      }
    }
  }

  std::mt19937 random{7};
};

TEST_P(KernelsTest, MultipliesEveryType) {
  for (const gguf::TypeInfo& type : gguf::all_types()) {
    TestMatrix matrix = random_matrix(type, random);
    for (const int count : {1, 7, 15}) {
      expect_products(matrix, whole_steps(count * matrix.columns, random), 1e-6);
      expect_products(matrix, normal(count * matrix.columns, random), 4e-3);
    }
    expect_products(matrix, Floats(matrix.columns, 0), 0);
  }
}

TEST_P(KernelsTest, NoSumOverflowsAtTheExtremes) {
  for (const gguf::TypeInfo& type : gguf::all_types()) {
    if (type.block_weights == 1) continue;
    TestMatrix matrix = random_matrix(type, random);
    for (const int fill : {0x00, 0x7f, 0x80, 0xff}) {
      std::ranges::fill(matrix.file, static_cast<std::byte>(fill));
      for (std::size_t at = 0; at < matrix.file.size(); at += type.block_bytes) {
        gguf::test::set_factors(type.type, &matrix.file[at], 0.5F, 0.125F);
      }
      Floats inputs(matrix.columns, 127);
      expect_products(matrix, inputs, 1e-6);
      for (const int count : {2, 16}) {
        inputs.resize(count / 2 * matrix.columns, 127);
        inputs.resize(count * matrix.columns, -127);
        expect_products(matrix, inputs, 1e-6);
      }
    }
  }
}

TEST_P(KernelsTest, ProductsAreIdenticalWhateverTheBatchThreadsAndLayout) {
  for (const gguf::TypeInfo& type : gguf::all_types()) {
    TestMatrix matrix = random_matrix(type, random);
    const int count = 143;
    const Floats inputs = normal(count * matrix.columns, random);
    const Floats together = run({.up = {matrix.in(Layout::panels)}}, inputs);
    EXPECT_EQ(run({.up = {matrix.in(Layout::file)}}, inputs, 3), together) << type.name;
    for (const int input : {0, 5, 127, 137, 141, 142}) {
      const std::span alone = std::span(inputs).subspan(input * matrix.columns, matrix.columns);
      const Floats expected(together.begin() + input * matrix.rows, together.begin() + (input + 1) * matrix.rows);
      for (const Layout layout : {Layout::panels, Layout::file}) {
        EXPECT_EQ(run({.up = {matrix.in(layout)}}, alone), expected) << type.name;
      }
    }
  }
}

TEST_P(KernelsTest, GatesByExpertWithMixedTypesAndABias) {
  const int experts = 5;
  TestMatrix gate = random_matrix(gguf::info(gguf::Type::q4_k), random, experts);
  TestMatrix up{gguf::Type::q8_0, gate.rows, gate.columns, experts};
  up.file = gguf::test::random_weights(up.type, up.rows * up.columns * experts, 0.001F, random);
  const Floats bias = normal(experts * up.rows, random);
  const Floats inputs = whole_steps(3 * up.columns, random);
  const std::vector<std::int32_t> chosen = {4, 0, 0, 2, 2, 4};
  const Product projection{{up.in(Layout::panels), bias.data()}, Factor{gate.in(Layout::panels)}, GetParam()->silu};
  const Floats results = run(projection, inputs, 2, {chosen, experts, 2});
  for (int i = 0; i < std::ssize(results); ++i) {
    const auto product = [&](const TestMatrix& matrix) {
      const Floats weights = matrix.row(chosen[i / up.rows] * up.rows + i % up.rows);
      return std::inner_product(weights.begin(), weights.end(), inputs.begin() + i / up.rows / 2 * up.columns, 0.0);
    };
    const double expected = product(gate) / (1 + std::exp(-product(gate))) *
                            (product(up) + bias[chosen[i / up.rows] * up.rows + i % up.rows]);
    ASSERT_NEAR(results[i], expected, 1e-4 * (1 + std::abs(expected)));
  }
}

TEST_P(KernelsTest, Activates) {
  Floats inputs = {0, 1e-20F, 87, -87, 90, -90, 1e4F, -1e4F, 1e10F, -1e10F};
  while (inputs.size() < 1024) inputs.push_back(static_cast<float>(inputs.size()) / 25 - 20);
  Floats silu = inputs;
  Floats gelu = inputs;
  Floats bounded = inputs;
  Floats sigmoid = inputs;
  Floats clamped = inputs;
  GetParam()->tanh(bounded.data(), 1024);
  GetParam()->sigmoid(sigmoid.data(), 1024);
  GetParam()->clamped(clamped.data(), 1024);
  GetParam()->silu(silu.data(), 1024);
  GetParam()->gelu(gelu.data(), 1024);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double x = inputs[i];
    const double tanh = std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    ASSERT_NEAR(silu[i], x / (1 + std::exp(-x)), 5e-7 * std::abs(x)) << x;
    ASSERT_NEAR(gelu[i], x / 2 * (1 + tanh), 5e-7 * std::abs(x)) << x;
    ASSERT_NEAR(bounded[i], std::tanh(x), 3e-7) << x;
    ASSERT_NEAR(sigmoid[i], 1 / (1 + std::exp(-x)), 3e-7) << x;
    ASSERT_NEAR(clamped[i], std::min(x, 7.0) / (1 + std::exp(-1.702 * std::min(x, 7.0))), 5e-7 * std::abs(x)) << x;
  }
}

struct AttentionCase {
  static constexpr int tokens = 150;

  graph::Attention shape;
  gguf::Type type;
  Floats queries;
  Floats keys;
  Floats values;
  Floats sinks;

  Floats run(const Kernels& kernels, int batch, int threads) const {
    const graph::Graph model{.layers = 1, .nodes = {{.operation = shape}}, .stages = {{.end_node = 1}}};
    memory::Ledger ledger(GiB, [] { return memory::Room{GiB}; });
    KvCache cache(model, {true}, type, ledger);
    backends::PageTable table(2, tokens);
    for (const auto& [sequence, count] : {std::pair(1, 2), {0, 1}, {1, 0}, {0, 3}}) table.resize(sequence, count);
    const backends::Pool kind = backends::pool_for(shape.window);
    const std::span pages = table.of(kind).pages(0);
    cache.add_pages(pages, kind);  // 2, 0 and 1
    for (const int page : pages) {
      // NaNs, as a rolled-back cache might hold.
      std::memset(cache.head(0, 0).pages[page], 0xff, layer_page_bytes(shape, type));
    }
    ThreadPool pool(threads);
    Floats results(tokens * shape.heads * shape.value_size, NAN);
    for (int first = 0; first < tokens; first += batch) {
      const graph::Run run{.first_position = first, .rows = std::min(batch, tokens - first)};
      attend(pool, kernels,
             {shape,
              0,
              {&run, 1},
              &queries[first * shape.heads * shape.key_size],
              &keys[first * shape.kv_heads * shape.key_size],
              &values[first * shape.kv_heads * shape.value_size],
              &results[first * shape.heads * shape.value_size],
              sinks},
             cache, table);
    }
    return results;
  }

  Floats as_cached(Floats numbers) const {
    std::vector<std::byte> blocks(gguf::byte_size(type, numbers.size()));
    gguf::quantize(type, numbers, blocks.data());
    gguf::dequantize(type, blocks.data(), numbers);
    return numbers;
  }

  std::vector<double> reference(int token, int head) const {
    const Floats cached_keys = as_cached(keys);
    const Floats cached_values = shape.latent ? cached_keys : as_cached(values);
    const int value_stride = shape.latent ? shape.key_size : shape.value_size;
    std::vector<double> mixed(shape.value_size);
    double total = sinks.empty() ? 0 : std::exp(sinks[head]);
    for (int seen = shape.window > 0 ? std::max(token + 1 - shape.window, 0) : 0; seen <= token; ++seen) {
      const int kv = seen * shape.kv_heads + head / (shape.heads / shape.kv_heads);
      double score = 0;
      for (int i = 0; i < shape.key_size; ++i) {
        score += queries[(token * shape.heads + head) * shape.key_size + i] * cached_keys[kv * shape.key_size + i];
      }
      score *= shape.scale;
      const double weight = std::exp(shape.cap == 0 ? score : shape.cap * std::tanh(score / shape.cap));
      total += weight;
      for (int i = 0; i < shape.value_size; ++i) mixed[i] += weight * cached_values[kv * value_stride + i];
    }
    for (double& value : mixed) value /= total;
    return mixed;
  }
};

TEST_P(KernelsTest, AttendsAndIsIdenticalWhateverTheBatchAndThreads) {
  using enum gguf::Type;
  for (const auto& [shape, type] : {std::pair(graph::Attention{6, 2, 64, 64, 0.3F}, f16),
                                    {{2, 2, 80, 100, 0.1F}, f16},
                                    {{8, 1, 6, 256, 3}, f16},
                                    {{6, 2, 64, 96, 0.3F}, q8_0},
                                    {{1, 1, 256, 32, 0.1F}, q8_0},
                                    {{6, 2, 96, 64, 0.3F}, q4_0},
                                    {{1, 1, 32, 256, 1}, q4_0},
                                    {{4, 2, 32, 32, 0.3F, true, 20, 2, graph::WeightId{}}, f16},
                                    {{2, 1, 32, 32, 0.3F, true, 70, 0, graph::WeightId{}}, q8_0},
                                    {{3, 1, 104, 96, 0.2F, true, 0, 0, {}, true}, f16},
                                    {{2, 1, 96, 64, 0.2F, true, 0, 0, {}, true}, q8_0},
                                    {{2, 1, 96, 64, 0.2F, true, 0, 0, {}, true}, q4_0}}) {
    const int tokens = AttentionCase::tokens;
    const AttentionCase test{shape,
                             type,
                             normal(tokens * shape.heads * shape.key_size, random),
                             normal(tokens * shape.kv_heads * shape.key_size, random),
                             normal(tokens * shape.kv_heads * shape.value_size, random),
                             normal(shape.sinks ? shape.heads : 0, random)};
    const Floats results = test.run(*GetParam(), tokens, 1);
    for (const int token : {0, 1, 16, 63, 64, 100, 149}) {
      for (int head = 0; head < shape.heads; ++head) {
        const std::vector<double> expected = test.reference(token, head);
        for (int i = 0; i < shape.value_size; ++i) {
          ASSERT_NEAR(results[(token * shape.heads + head) * shape.value_size + i], expected[i], 2e-5) << token;
        }
      }
    }
    EXPECT_EQ(test.run(*GetParam(), 1, 4), results);
    EXPECT_EQ(test.run(*GetParam(), 37, 2), results);
    EXPECT_EQ(test.run(*GetParam(), 3, 1), results);
  }
}

INSTANTIATE_TEST_SUITE_P(All, KernelsTest, testing::ValuesIn(testable_kernels()), [](const auto& instance) {
  std::string name(instance.param->name);
  std::ranges::replace_if(
      name, [](char c) { return c == ' ' || c == '-'; }, '_');
  return name;
});

TEST(Matrix, ReadsTheSameRowsFromEitherLayout) {
  std::mt19937 random(3);
  for (const gguf::TypeInfo& type : gguf::all_types()) {
    TestMatrix matrix = random_matrix(type, random);
    for (const Layout layout : {Layout::panels, Layout::file}) {
      for (const int row : {0, 15, 18}) {
        Floats weights(matrix.columns);
        read_row(matrix.in(layout), row, weights);
        EXPECT_EQ(weights, matrix.row(row)) << type.name;
        std::vector<std::byte> rest(matrix.file.size() / matrix.rows * (matrix.rows - row));
        copy_rows(matrix.in(layout), row, matrix.rows - row, rest.data());
        EXPECT_TRUE(std::ranges::equal(rest, std::span(matrix.file).last(rest.size()))) << type.name;
      }
    }
  }
}

}  // namespace
}  // namespace snug::cpu
