// The files that a model comes in, and the images that it is shown.
#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"
#include "gguf/parser.h"
#include "grammar/matcher.h"
#include "image/resize.h"
#include "models/models.h"
#include "plan/plan.h"
#include "store/convert/convert.h"
#include "store/manifest.h"
#include "targets.h"
#include "text/answer_stream.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace snug::fuzz {
namespace {

// A file's weights are zeros that follow the input, so that the input is all header.
void copy_or_zero(std::string_view start, Bytes offset, std::span<std::byte> into) {
  std::memset(into.data(), 0, into.size());
  if (offset < start.size()) start.copy(reinterpret_cast<char*>(into.data()), into.size(), offset);
}

gguf::Source source_of(std::string_view start, Bytes size = 64 * GiB) {
  return {"fuzz.gguf", size, [start, size](Bytes offset, std::span<std::byte> into) {
            require(offset <= size && into.size() <= size - offset, "a read stays within its file");
            if (!into.empty()) copy_or_zero(start, offset, into);
          }};
}

class MemoryRepository final : public store::convert::Repository {
 public:
  explicit MemoryRepository(std::span<const std::string_view> names_and_contents) {
    for (std::size_t i = 0; i + 1 < names_and_contents.size(); i += 2) {
      files_.emplace(names_and_contents[i], names_and_contents[i + 1]);
    }
  }

  bool has(const std::string& file) const { return files_.contains(file); }

  std::optional<Bytes> size(const std::string& file) override {
    if (!has(file)) return std::nullopt;
    return files_.at(file).size() + (file.ends_with(".safetensors") ? 256 * KiB : 0);
  }

  void stream(const std::string& file, Bytes offset, Bytes count, const Receiver& receive) override {
    require(has(file) && offset <= *size(file) && count <= *size(file) - offset, "a read stays within its file", file);
    std::vector<std::byte> piece;
    for (const Bytes end = offset + count; offset < end; offset += piece.size()) {
      piece.resize(std::min<Bytes>(end - offset, 30'001));
      copy_or_zero(files_.at(file), offset, piece);
      receive(piece);
    }
  }

 private:
  std::map<std::string, std::string_view> files_;
};

class CheckingSink final : public store::convert::Sink {
 public:
  explicit CheckingSink(Bytes size) : size_(size) {}
  void write(Bytes offset, std::span<const std::byte> bytes) override {
    require(offset + bytes.size() <= size_, "a conversion stays within the size that it announced");
  }
  void checkpoint(std::uint64_t /*tensors_done*/) override {}

 private:
  Bytes size_;
};

// The result refers to the conversion.
gguf::Source run_conversion(store::convert::Conversion& conversion) {
  CheckingSink sink(conversion.output_size());
  conversion.run(sink, 0, 1, [](std::string_view, std::uint64_t, std::uint64_t) {});
  return source_of(conversion.header(), conversion.output_size());
}

}  // namespace

void read_model(std::string_view input) {
  std::vector<gguf::Source> files;
  for (const std::string_view part : parts_of(input, 1)) files.push_back(source_of(part));
  const gguf::Header header = gguf::read_header(files, {}, {});
  store::config_json(header, "");
  plan::Machine machine{.host = {GiB, GiB, 0, "the test", 40e9, 4}, .disk = {2e9}};
  if (input.size() % 2 == 0) machine.gpus = {{"a card", GiB, GiB, 400e9}};
  plan::make_plan(models::build_graph(header), machine, {});
}

void read_vocabulary(std::string_view input) {
  const std::vector<std::string_view> parts = parts_of(input, 2);
  const gguf::Metadata metadata = gguf::parse_header(source_of(parts[0], parts[0].size()), MiB).metadata;
  const text::Tokenizer tokenizer(metadata);
  const std::string sample(parts[1]);
  const std::vector<text::Segment> segments = {{sample, true}, {sample, false}};
  text::AnswerStream stream({"ab", "\xC3\xA9"});
  std::string shown;
  for (const Token token : tokenizer.encode_prompt(segments)) {
    require(token >= 0 && static_cast<std::size_t>(token) < tokenizer.size(), "a token is in the vocabulary");
    shown += stream.push(tokenizer.piece(token));
  }
  shown += stream.finish();
  require(text::valid_prefix_size(shown) == shown.size(), "an answer is UTF-8", shown);
  const grammar::Lexicon lexicon{text::Vocabulary(metadata)};
}

void read_checkpoint(std::string_view input) {
  using store::convert::Quantization;
  MemoryRepository repository(parts_of(input, 2));
  store::convert::Conversion conversion(repository, input.size() % 2 == 0 ? Quantization::none : Quantization::q8_0);
  const gguf::Source file = run_conversion(conversion);
  const gguf::Header model = gguf::read_header({file}, {}, {});
  const text::Tokenizer tokenizer(model.metadata);
  models::build_graph(model);
  if (!repository.has("adapter_config.json")) return;
  store::convert::Conversion adapter(repository, model);
  models::build_graph(gguf::read_header({file, run_conversion(adapter)}, {}, {}));
}

void read_image(std::string_view input) {
  const image::Header header = image::read_header(input);
  if (header.pixel_bytes() + header.work_bytes > 16 * MiB) return;
  std::vector<std::uint8_t> pixels(header.pixel_bytes());
  const image::View view = image::decode(input, pixels);
  require(view.size == header.upright(), "an image has the size that its header gave");
  constexpr image::Size size{28, 14};
  std::vector<std::uint8_t> work(image::resize_work_bytes(view.size, size));
  std::vector<std::uint8_t> resized(3 * size.area());
  image::resize(view, size, graph::Filter{}, work, resized);
}

}  // namespace snug::fuzz
