#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <random>

#include "base/error.h"
#include "gguf/format.h"
#include "gguf/quantize.h"
#include "gguf/reader.h"
#include "gguf/writer.h"

namespace snug::gguf {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::HasSubstr;

template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string file_of(const Metadata& metadata, std::vector<Tensor> tensors) {
  Layout layout = lay_out(metadata, tensors);
  layout.header.resize(layout.file_size);
  for (const Tensor& tensor : tensors) layout.header.replace(tensor.offset, tensor.size, tensor.size, tensor.name[0]);
  return layout.header;
}

std::string sample(std::uint32_t step = 32) {
  Metadata metadata;
  metadata.set("general.alignment", step);
  metadata.set("key.1", -7);
  metadata.set("key.2", true);
  metadata.set("name", "snug");
  metadata.set("scores", std::vector{0.5F, -2.0F});
  metadata.set("words", std::vector<std::string>{"one", "", "th\0ree"s});
  return file_of(metadata, {{"z.2", Type::q8_0, {32, 3, 1, 1}}, {"z.1", Type::f32, {8, 1, 1, 1}}});
}

// The sample with a number overwritten, `distance` bytes after a landmark.
template <typename T>
std::string patched(std::string_view landmark, int distance, T value) {
  std::string bytes = sample();
  std::memcpy(&bytes[bytes.find(landmark) + landmark.size() + distance], &value, sizeof value);
  return bytes;
}

std::string part(std::int32_t index, std::int32_t count, const char* tensor) {
  Metadata metadata;
  metadata.set("split.no", index);
  metadata.set("split.count", count);
  metadata.set("split.tensors.count", 3);
  if (index == 0) metadata.set("name", "first");
  return file_of(metadata, {{tensor, Type::f32, {8, 1, 1, 1}}});
}

class Reader : public testing::Test {
 protected:
  Reader() { fs::create_directory(folder_); }
  ~Reader() override { fs::remove_all(folder_); }

  fs::path save(const std::string& bytes, const std::string& name = "model.gguf") const {
    fs::remove(folder_ / name);
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }

  static ModelFile open_all(const std::vector<fs::path>& paths) { return open(paths); }
  static std::string refusal(const std::vector<fs::path>& paths) {
    return error_of([&] { open(paths); });
  }

  static char first_byte(const ModelFile& model, std::string_view name) {
    const Tensor* tensor = model.header.find(name);
    char byte = 0;
    model.parts.at(tensor->part).read(tensor->offset, std::as_writable_bytes(std::span(&byte, 1)));
    return byte;
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / fmt::format("snug-gguf-{}", std::random_device()());
};

TEST_F(Reader, ReadsWhatWasWritten) {
  for (const std::string& bytes : {sample(), sample(4096), sample(1), patched("GGUF", 0, 2)}) {
    const ModelFile model = open_all({save(bytes)});
    const Metadata& metadata = model.header.metadata;
    EXPECT_EQ(metadata.integer("key.1"), -7);
    EXPECT_EQ(metadata.number("key.1"), -7.0);
    EXPECT_EQ(metadata.boolean("key.2"), true);
    EXPECT_EQ(metadata.text("name"), "snug");
    EXPECT_EQ(metadata.numbers("scores"), (std::vector{0.5F, -2.0F}));
    EXPECT_EQ(metadata.texts("words"), (std::vector<std::string_view>{"one", "", {"th\0ree", 6}}));
    EXPECT_FALSE(metadata.integer("absent"));
    EXPECT_EQ(model.header.find("z.2")->size, 3 * 34);
    EXPECT_EQ(model.header.find("z.3"), nullptr);
    EXPECT_EQ(first_byte(model, "z.1"), 'z');
  }
}

TEST_F(Reader, ReadsAVocabularyWithoutTensorsOrPadding) {
  std::vector<std::string> tokens(100'000);
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = std::to_string(i * i);
  tokens[7].assign(MiB, 'x');
  Metadata metadata;
  metadata.set("tokens", tokens);
  std::string bytes = file_of(metadata, {});
  bytes.erase(bytes.find_last_not_of('\0') + 1);
  const ModelFile model = open_all({save(bytes)});
  EXPECT_TRUE(std::ranges::equal(*model.header.metadata.texts("tokens"), tokens));
  EXPECT_EQ(model.header.size, bytes.size());
}

TEST(Metadata, NamesAKeyOfAnotherKind) {
  Metadata metadata;
  metadata.set("ratio", 0.5F);
  metadata.set_value("huge", {ValueType::u64, false, std::string(8, '\xff')});
  EXPECT_THAT(error_of([&] { metadata.integer("ratio"); }), HasSubstr("\"ratio\" should be an integer"));
  EXPECT_THAT(error_of([&] { metadata.numbers("ratio"); }), HasSubstr("should be an array of numbers"));
  EXPECT_THAT(error_of([&] { metadata.integer("huge"); }), HasSubstr("out of range"));
}

TEST_F(Reader, NamesWhatIsWrong) {
  const std::string whole = sample();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "the file is empty"},
      {"lmgg....", "old GGML format"},
      {"fmgg....", "old GGMF format"},
      {"tjgg....", "old GGJT format"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\xEF\xBB\xBF\n<!DOCTYPE HTML>", "HTML page"},
      {"\x10\0\0\0\0\0\0\0{\"a\":{}}"s, "safetensors"},
      {"PK\x03\x04....", "PyTorch"},
      {"\x80\x02\x8a\x0a", "pickle"},
      {"\x1b[2J", R"(starts with "\x1b[2J")"},
      {patched("GGUF", 0, 1), "GGUF v1"},
      {patched("GGUF", 0, 4), "GGUF v4"},
      {patched("GGUF", 0, 3 << 24), "big-endian"},
      {whole.substr(0, whole.size() - 5), "the file is 5 bytes short"},
      {whole.substr(0, 200), "bytes short, and ends within its header"},
      {patched("GGUF", 4, 1ULL << 61), "tensors, and the limit"},
      {patched("GGUF", 12, 1ULL << 61), "keys, and the limit"},
      {patched("name", 4, ~0ULL), "a header holds at most"},
      {patched("scores", 8, 1ULL << 62), "elements in an array"},
      {patched("scores", 4, 9), "array of arrays"},
      {patched("name", 0, 13), "unknown type 13"},
      {patched("key.2", -1, '1'), "key \"key.1\" twice"},
      {patched("alignment", 4, 0), "general.alignment is 0"},
      {patched("alignment", 4, 48), "general.alignment is 48"},
      {patched("z.2", -1, '1'), "tensor \"z.1\" twice"},
      {patched("z.2", 0, 5), "5 dimensions"},
      {patched("z.2", 4, 0ULL), "a dimension of 0"},
      {patched("z.2", 12, 1ULL << 59), "a dimension of 576460752303423488"},
      {patched("z.2", 4, 48ULL), "rows of 48 weights"},
      {patched("z.2", 20, 31), "Q4_0_4_4"},
      {patched("z.2", 20, 40), "NVFP4"},
      {patched("z.2", 20, 999), "number 999"},
      {patched("z.2", 24, 8ULL), "not aligned"},
      {patched("z.2", 24, 32ULL), "overlap"},
      {patched("z.2", 24, ~31ULL), "has the offset"},
      {file_of({}, {{"\x1b" + std::string(999, 'x'), Type::q8_0, {16, 2, 1, 1}}}), "xxx\"... has rows"},
  };
  for (const auto& [bytes, cause] : cases) {
    const std::string message = refusal({save(bytes)});
    EXPECT_THAT(message, HasSubstr(cause));
    EXPECT_THAT(message, HasSubstr("model.gguf: "));
    EXPECT_TRUE(message.size() < 400 && message.find('\x1b') == std::string::npos) << cause;
  }
}

TEST_F(Reader, BoundsTheHeaderOfAHugeFile) {
  for (const std::string& bytes : {patched("name", 4, GiB), patched("words", 8, GiB), patched("GGUF", 4, MiB)}) {
    const fs::path path = save(bytes);
    fs::resize_file(path, 64 * GiB);
    EXPECT_THAT(refusal({path}), HasSubstr("the header is damaged"));
  }
}

TEST_F(Reader, JoinsPartsFromAnyOfThem) {
  const fs::path a = save(part(0, 3, "a"), "m-00001-OF-00003.GGUF");
  const fs::path b = save(part(1, 3, "b"), "m-00002-OF-00003.GGUF");
  const fs::path c = save(part(2, 3, "c"), "m-00003-OF-00003.GGUF");
  const fs::path renamed = save(part(2, 3, "c"), "blob");
  for (const auto& paths : std::vector<std::vector<fs::path>>{{a}, {b}, {c}, {renamed, a, b}}) {
    const ModelFile model = open_all(paths);
    EXPECT_EQ(model.header.metadata.text("name"), "first");
    for (const char* name : {"a", "b", "c"}) EXPECT_EQ(first_byte(model, name), name[0]);
  }
  EXPECT_THAT(refusal({renamed}), HasSubstr("-00003-of-00003.gguf"));
  EXPECT_THAT(refusal({a, c}), HasSubstr("part 2 of 3 is missing"));
  EXPECT_THAT(refusal({a, b, b}), HasSubstr("not two parts of one model"));
  EXPECT_THAT(refusal({a, b, save(part(2, 4, "c"))}), HasSubstr("not two parts of one model"));
  EXPECT_THAT(refusal({a, b, save(part(2, 3, "a"))}), HasSubstr("twice"));
  EXPECT_THAT(refusal({save(part(3, 3, "a"))}), HasSubstr("split.no is 3"));
  EXPECT_EQ(refusal({save(part(0, 0, "merged"))}), "no error");
  fs::remove(b);
  EXPECT_THAT(refusal({c}), HasSubstr("m-00002-OF-00003.GGUF"));
}

TEST_F(Reader, RefusesEveryTruncation) {
  const std::string whole = sample();
  for (std::size_t size = magic.size(); size < whole.size(); ++size) {
    EXPECT_THAT(refusal({save(whole.substr(0, size))}), HasSubstr("bytes short")) << size;
  }
}

TEST_F(Reader, ADamagedFileIsRefusedOrHoldsItsTensors) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = sample();
    for (int i = 0; i <= round % 3; ++i) {
      bytes[random() % (bytes.find("z.1") + 27)] = static_cast<char>(round % 2 == 0 ? random() : random() % 16);
    }
    const std::string error = error_of([&] {
      const ModelFile model = open_all({save(bytes)});
      for (const Tensor& tensor : model.header.tensors) {
        EXPECT_TRUE(tensor.offset >= model.header.size && tensor.offset + tensor.size <= bytes.size()) << round;
      }
      for (const auto& [key, value] : model.header.metadata.entries()) EXPECT_LT(value.bytes.size(), bytes.size());
    });
    refused += error == "no error" ? 0 : 1;
  }
  EXPECT_TRUE(refused > 1500 && refused < 3000) << refused;
}

std::vector<float> round_trip(Type type, const std::vector<float>& weights) {
  std::vector<std::byte> blocks(byte_size(type, weights.size()), std::byte{0xff});
  quantize(type, weights, blocks.data());
  std::vector<float> result(weights.size());
  dequantize(type, blocks.data(), result);
  return result;
}

double relative_error(Type type, const std::vector<float>& weights) {
  const std::vector<float> result = round_trip(type, weights);
  double misses = 0;
  double squares = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    misses += std::pow(result[i] - weights[i], 2);
    squares += std::pow(weights[i], 2);
  }
  return std::sqrt(misses / squares);
}

// What ggml's quantisers leave on normally distributed weights.
constexpr auto ggml_errors = std::to_array<std::pair<Type, double>>({
    {Type::q8_0, 0.00536},
    {Type::q4_0, 0.08617},
    {Type::q5_0, 0.04282},
    {Type::q5_1, 0.03784},
    {Type::q4_k, 0.07155},
    {Type::q5_k, 0.03616},
    {Type::q6_k, 0.01782},
    {Type::q4_1, 0.07841},
    {Type::q2_k, 0.29748},
    {Type::q3_k, 0.15117},
    {Type::iq4_nl, 0.07621},
    {Type::iq4_xs, 0.07680},
});

TEST(Quantize, IsAsPreciseAsGgml) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> weights(1 << 17);
  for (float& weight : weights) weight = normal(random);
  for (const auto& [type, error] : ggml_errors)
    // Q3_K gives up a little of the plain error for that of the large weights, which lowers the perplexity.
    EXPECT_LT(relative_error(type, weights), (type == Type::q3_k ? 1.02 : 1.01) * error) << info(type).name;
}

TEST(Quantize, KeepsFlatAndExtremeBlocks) {
  for (const auto& [type, error] : ggml_errors) {
    const double limit = type == Type::iq4_nl || type == Type::iq4_xs ? 0.06 : 0.01;  // they have no code for 0
    for (const float value : {1.0F, -1.0F, 0.01F, largest_quantizable, -largest_quantizable}) {
      std::vector<float> weights(256);
      weights[77] = value;
      EXPECT_LT(relative_error(type, weights), limit) << info(type).name << " one " << value;
      EXPECT_LT(relative_error(type, std::vector(256, value)), limit) << info(type).name << " all " << value;
    }
    for (const float nothing : {0.0F, 1e-20F, -1e-42F}) {
      EXPECT_EQ(round_trip(type, std::vector(256, nothing)), std::vector(256, 0.0F)) << info(type).name << nothing;
    }
  }
}

}  // namespace
}  // namespace snug::gguf
