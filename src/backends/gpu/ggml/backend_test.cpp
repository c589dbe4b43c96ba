// The first card against the CPU. GGML_VK_VISIBLE_DEVICES=0 makes lavapipe one.
#include "backends/cpu/backend.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <numeric>

#include "backends/gpu/cards.h"
#include "backends/gpu/ggml/device.h"
#include "models/models.h"
#include "models/test_model.h"

namespace snug::gpu {
namespace {

using backends::DeviceError;
using testing::HasSubstr;

static_assert(truly_free(3, 8) == 3 && truly_free(9, 8) == 8 && truly_free(std::size_t{8} - 9, 8) == 0);

constexpr graph::BatchLimits limits = {.tokens = 64, .outputs = 3};
constexpr gguf::Type kv_type = gguf::Type::f16;  // lavapipe takes half a minute to compile attention for each
constexpr int context = 512;
constexpr int pages = context / backends::page_tokens;

// Of the logits' spread. Both sides round activations, each in its own way.
constexpr double tolerance = 0.02;

// Each matrix keeps the size of what it multiplies. Larger weights would let rounding decide where attention looks.
void write_weights(gguf::Header header, const std::filesystem::path& path) {
  std::mt19937 random(1);
  std::ofstream file(path, std::ios::binary);
  file << models::test::settle(header);
  for (const gguf::Tensor& tensor : header.tensors) {
    const float scale = tensor.shape[1] == 1 ? 2 : std::sqrt(3.0F / static_cast<float>(tensor.shape[0]));
    const auto bytes = gguf::test::random_weights(tensor.type, tensor.weights(), scale, random);
    file.seekp(static_cast<std::streamoff>(tensor.offset));
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
}

class CardTest : public testing::Test {
 protected:
  enum class Where { host, card, borrowed };

  void SetUp() override {
    unsetenv("SNUG_TEST_GPU_FAULT");
    const std::vector<Card> cards = find_cards();
    if (cards.empty()) GTEST_SKIP() << "there is no card";
    card = cards[0];
  }

  void TearDown() override {
    accelerator.reset();
    if (ledger) {
      EXPECT_EQ(ledger->used(), 0);
    }
    std::filesystem::remove(path);
  }

  // The window is the first layer's.
  void write_model(std::uint32_t experts, int window = 0) {
    gguf::Header header = models::test::make_header({.width = 128,
                                                     .hidden = 288,
                                                     .heads = 2,
                                                     .kv_heads = 1,
                                                     .vocabulary = 333,
                                                     .experts = experts,
                                                     .type = gguf::Type::f16});
    write_weights(std::move(header), path);
    file = gguf::open({&path, 1});
    model = models::build_graph(file.header);
    models::test::give_window(model, window, {0});
    table = backends::PageTable(3, window);
    where.assign(model.stages.size(), Where::card);
    where[0] = Where::host;
    const std::vector<bool> all(model.stages.size(), true);
    std::vector<int> ids(pages);
    std::iota(ids.begin(), ids.end(), 0);
    for (std::optional<cpu::Backend>* side : {&alone, &host}) {
      side->emplace(model, file.parts, cpu::BackendOptions{{limits, kv_type, true}, all, context}, pool, host_ledger);
      (*side)->pager().host(all);
      (*side)->pager().fill(GiB, {});
      for (const backends::Pool of : backends::pools) (*side)->kv().add_pages(ids, of);
    }
  }

  // The ledger has no byte more than the footprint says.
  void open_card(const std::string& faults = "") {
    accelerator.reset();
    setenv("SNUG_TEST_GPU_FAULT", faults.c_str(), 1);
    const Shape shape = {limits, kv_type, true, 3, table.window.window() > 0 ? cell_step : 0};
    const Footprint footprint(model, card.traits, shape);
    Bytes peak = footprint.scratch_bytes(context) + footprint.spare_kv_bytes(context);
    for (std::size_t stage = 1; stage < where.size(); ++stage) {
      if (where[stage] == Where::card) peak += footprint.weight_bytes(stage) + footprint.kv_bytes(stage, context);
    }
    accelerator = open(model, file.parts, {card.id, card.traits, shape, context}, ledger.emplace(peak));
    accelerator->set_capacity(cell_step);
    for (std::size_t stage = 1; stage < where.size(); ++stage) {
      if (where[stage] == Where::card) accelerator->take(stage, host->scratch());
    }
  }

  Token any_token() { return static_cast<Token>(random() % model.vocabulary); }

  // Returns a row for which a router came so near a tie that rounding might pick another expert, if there is one.
  std::optional<int> run_alone(const graph::Batch& batch) {
    for (std::size_t index = 0; index < model.nodes.size(); ++index) {
      const graph::Node& node = model.nodes[index];
      alone->run(index, batch, table);
      if (!std::holds_alternative<graph::Route>(node.operation)) continue;
      const graph::Value& value = model[node.inputs[0]];
      const bool all = value.rows == graph::Rows::tokens;
      for (int row = 0; row < (all ? std::ssize(batch.tokens) : std::ssize(batch.output_rows)); ++row) {
        const float* first = alone->rows_of(node.inputs[0]) + value.width * row;
        std::vector<float> logits(first, first + value.width);
        std::ranges::sort(logits, std::greater());
        if (logits[1] - logits[2] < 0.03F) return all ? row : batch.output_rows[row];
      }
    }
    return std::nullopt;
  }

  void run_split(const graph::Batch& batch) {
    for (std::size_t first = 0, end = 1; first < where.size(); first = end++) {
      while (end < where.size() && where[end] == where[first]) ++end;
      if (where[first] == Where::card) {
        accelerator->run(first, end, batch, table, *host);
      } else {
        run_hosted(model.stages[first].first_node, model.stages[end - 1].end_node, where[first], batch);
      }
    }
  }

  void run_hosted(std::size_t first, std::size_t end, Where how, const graph::Batch& batch) {
    for (std::size_t node = first; node < end; ++node) {
      if (how == Where::host) {
        host->run(node, batch, table);
        continue;
      }
      ASSERT_TRUE(accelerator->can_borrow(node, batch));
      if (node + 1 == end || std::holds_alternative<graph::Route>(model.nodes[node].operation)) {
        accelerator->run_borrowed(std::exchange(first, node + 1), node + 1, batch, table, *host);
      }
    }
  }

  // Adds this many tokens to each sequence, on the CPU alone and as placed, and compares their last tokens' logits.
  void check_pass(const std::vector<int>& counts, bool outputs = true) {
    std::vector<Token> tokens;
    std::vector<graph::Run> runs;
    std::vector<int> output_rows;
    for (int sequence = 0; sequence < std::ssize(counts); ++sequence) {
      if (counts[sequence] == 0) continue;
      runs.push_back({sequence, lengths.at(sequence), static_cast<int>(tokens.size()), counts[sequence]});
      for (int i = 0; i < counts[sequence]; ++i) tokens.push_back(any_token());
      if (outputs) output_rows.push_back(static_cast<int>(tokens.size()) - 1);
      table.window.mark(sequence, {lengths.at(sequence)});
      table.window.slide();
      table.resize(sequence, divide_up(lengths.at(sequence) += counts[sequence], backends::page_tokens));
    }
    const graph::Batch batch = {tokens, runs, output_rows};
    while (const std::optional<int> tied = run_alone(batch)) tokens[*tied] = any_token();
    run_split(batch);
    for (int output = 0; output < std::ssize(output_rows); ++output) {
      double error = 0;
      double spread = 0;
      for (int token = 0; token < model.vocabulary; ++token) {
        error += std::pow(host->logits(output)[token] - alone->logits(output)[token], 2);
        spread += std::pow(alone->logits(output)[token], 2);
      }
      EXPECT_LT(std::sqrt(error / spread), tolerance) << "output " << output << " of " << tokens.size() << " tokens";
    }
  }

  // The sequences' pages come to lie between one another.
  void check_conversations() {
    check_pass({60, 4}, false);
    check_pass({6, 0, 2});
    check_pass({1, 1, 1});
    check_pass({1});
    check_pass({1});
  }

  Card card;
  std::filesystem::path path = testing::TempDir() + fmt::format("snug-card-{}.gguf", std::random_device()());
  gguf::ModelFile file;
  graph::Graph model;
  std::vector<Where> where;
  cpu::ThreadPool pool{1};
  memory::Ledger host_ledger{GiB};
  std::optional<memory::Ledger> ledger;
  std::optional<cpu::Backend> alone;
  std::optional<cpu::Backend> host;
  std::unique_ptr<backends::Accelerator> accelerator;
  backends::PageTable table{3};
  std::array<int, 3> lengths{};
  std::mt19937 random{1};
};

TEST_F(CardTest, OurSizesHoldGgmls) {
  ggml_backend_buffer_type_t memory = ggml().backend_dev_buffer_type(find_device(card.id));
  EXPECT_EQ(card.traits.alignment % ggml().backend_buft_get_alignment(memory), 0);
  for (const gguf::TypeInfo& type : gguf::all_types()) {
    for (const int columns : {256, 512, 2816}) {
      const Tensors tensors(1);
      EXPECT_EQ(gguf::byte_size(type.type, columns), ggml().row_size(to_ggml(type.type), columns)) << type.name;
      EXPECT_GE(tensor_bytes(type.type, columns, 15, 1),
                ggml().backend_buft_get_alloc_size(memory, tensors.make(to_ggml(type.type), {columns, 5, 3}, {})));
    }
  }
}

TEST_F(CardTest, AgreesWithTheCpuAfterWarmingUp) {
  write_model(0);
  EXPECT_THAT(unsupported_stages(card, model, {limits}, context), testing::IsEmpty());
  open_card("warm-up=1");
  check_conversations();
}

TEST_F(CardTest, RunsExpertsWhereverTheyAndTheirRouterAre) {
  write_model(5);
  for (const std::size_t on_host : {0, 1, 2, 3, 4}) {
    std::fill(where.begin() + 1, where.end(), Where::card);
    where[on_host] = Where::host;
    lengths = {};
    open_card("warm-up=1");
    check_conversations();
  }
}

TEST_F(CardTest, CutsAndBorrowsMatrices) {
  card.traits.max_tensor = 64 * KiB;
  write_model(0);
  where[1] = Where::borrowed;
  open_card();
  check_conversations();
}

TEST_F(CardTest, CutsAndBorrowsExperts) {
  card.traits.max_tensor = 128 * KiB;
  write_model(5);
  where[2] = where[5] = Where::borrowed;
  open_card();
  check_conversations();
}

TEST_F(CardTest, TheHostGoesOnFromWhatItLent) {
  for (const int window : {0, 20}) {
    write_model(5, window);
    lengths = {};
    std::fill(where.begin() + 1, where.end(), Where::borrowed);
    open_card();
    check_conversations();
    accelerator->set_capacity(context);
    for (const Where next : {Where::host, Where::borrowed, Where::host}) {
      std::fill(where.begin() + 1, where.end(), next);
      check_pass({15, 0, 3});
    }
  }
}

TEST_F(CardTest, LeavesAttentionToTheHostIfItHasNoRoomForTheCache) {
  write_model(0);
  open_card("refuse=4");
  const std::array<Token, 2> tokens{};
  for (std::size_t node = model.stages[1].first_node; node < model.stages[1].end_node; ++node) {
    EXPECT_EQ(accelerator->can_borrow(node, {.tokens = tokens}),
              !std::holds_alternative<graph::Attention>(model.nodes[node].operation));
  }
}

TEST_F(CardTest, KeepsCellsWhileTheCacheGrowsMovesAndShrinks) {
  write_model(0);
  open_card();
  check_conversations();
  accelerator->set_capacity(context);
  check_pass({0, 62, 1});
  for (int page = 0; page < table.end(); ++page) {
    const backends::KvPage numbers = host->kv().page_in(host->scratch(), 1);
    accelerator->read_page(1, page, numbers);
    host->kv().write_page(1, page, numbers);
  }
  accelerator->drop(2);
  where[2] = Where::host;
  check_pass({1, 1, 1});

  table.resize(1, 1);
  lengths[1] = 20;
  accelerator->set_capacity(cell_step);
  accelerator->take(2, host->scratch());
  where[2] = Where::card;
  for (int page = 0; page < table.end(); ++page) {
    const backends::KvPage numbers = host->kv().page_in(host->scratch(), 1);
    host->kv().read_page(1, page, numbers);
    accelerator->write_page(1, page, numbers);
  }
  check_pass({1, 1, 1});
}

TEST_F(CardTest, AWindowGoesRoundInACacheThatDoesNotGrow) {
  write_model(0, 20);
  open_card("warm-up=1");
  check_conversations();
  accelerator->set_capacity(context);
  for (const int sequence : {1, 2}) table.resize(sequence, 0);
  while (lengths[0] + limits.tokens < context) check_pass({limits.tokens});
  check_pass({1});
}

TEST_F(CardTest, AsksForARefusedBufferInSmallerPieces) {
  write_model(0);
  // The first four buffers are scratch, then come two layers' weights and caches, and the head's weights.
  for (int refused = 5; refused <= 9; ++refused) {
    lengths = {};
    open_card(fmt::format("refuse={}", refused));
    check_pass({3});
  }
}

TEST_F(CardTest, SaysWhatItHeldWhenItFails) {
  write_model(0);
  try {
    open_card("grant=1M");
    FAIL() << "the model fitted";
  } catch (const DeviceError& error) {
    EXPECT_EQ(error.device(), card.id);
    EXPECT_THAT(error.held(), testing::AllOf(testing::Gt(400 * KiB), testing::Le(MiB)));
  }
  open_card("lose-run=1,warm-up=0");
  EXPECT_THAT([&] { check_pass({1}); }, testing::ThrowsMessage<DeviceError>(HasSubstr("DeviceLost")));
}

TEST_F(CardTest, TellsAnAbortForMemoryFromACrash) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  write_model(0);
  const auto die_of = [&](const std::string& fault) {
    on_fatal_error([&](const DeviceError& error, bool about_memory) {
      std::filesystem::remove(path);
      std::_Exit(error.device() == card.id && error.held() > 0 ? (about_memory ? 10 : 11) : 12);
    });
    open_card(fault + "=1,warm-up=1");
  };
  EXPECT_EXIT(die_of("abort-run"), testing::ExitedWithCode(10), "");
  EXPECT_EXIT(die_of("exit-run"), testing::ExitedWithCode(10), "");
  EXPECT_EXIT(die_of("crash-run"), testing::ExitedWithCode(11), "");
}

TEST_F(CardTest, MeasuresItsSpeeds) {
  card.free = 16 * MiB;
  const Speeds speeds = measure(card);
  for (const double speed : {speeds.bytes_per_second, speeds.link_bytes_per_second, speeds.multiply_adds_per_second}) {
    EXPECT_TRUE(std::isfinite(speed) && speed > 0) << speed;
  }
}

}  // namespace
}  // namespace snug::gpu
