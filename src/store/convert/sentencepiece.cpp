// tokenizer.model is a protocol buffer. The field numbers are those of SentencePiece's sentencepiece_model.proto.
#include <cstring>

#include "base/error.h"
#include "store/convert/tokens.h"

namespace snug::store::convert {
namespace {

[[noreturn]] void damaged() { fail("tokenizer.model is damaged, or is not a SentencePiece model"); }

// Steps through a message's fields.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool next() {
    if (rest_.empty()) return false;
    const std::uint64_t tag = varint();
    number = tag >> 3;
    integer = 0;
    bytes = {};
    // clang-format off
    switch (tag & 7) {
      case 0: integer = varint(); break;
      case 1: bytes = take(8); break;
      case 2: bytes = take(varint()); break;
      case 5: bytes = take(4); break;
      default: damaged();
    }
    // clang-format on
    return true;
  }

  std::uint64_t number = 0;
  std::uint64_t integer = 0;
  std::string_view bytes;

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) damaged();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto part = static_cast<std::uint8_t>(take(1)[0]);
      value |= static_cast<std::uint64_t>(part & 127) << shift;
      if (part < 128) return value;
    }
    damaged();
  }

  std::string_view rest_;
};

std::uint64_t integer_field(std::string_view message, std::uint64_t number, std::uint64_t fallback) {
  for (Fields field(message); field.next();) {
    if (field.number == number) return field.integer;
  }
  return fallback;
}

void read_piece(std::string_view piece, Tokens& tokens, std::size_t id) {
  if (id >= tokens.texts.size()) fail("tokenizer.model has more tokens than config.json's {}", tokens.texts.size());
  constexpr std::uint64_t text = 1, score = 2, type = 3;
  tokens.scores[id] = 0;
  for (Fields field(piece); field.next();) {
    if (field.number == text) tokens.texts[id] = field.bytes;
    if (field.number == score && field.bytes.size() == 4) std::memcpy(&tokens.scores[id], field.bytes.data(), 4);
  }
  const std::uint64_t stated = integer_field(piece, type, normal);
  if (stated < normal || stated > byte) damaged();
  tokens.types[id] = static_cast<std::int32_t>(stated);
}

}  // namespace

Tokens read_sentencepiece(std::string_view model, std::size_t size) {
  constexpr std::uint64_t piece = 1, trainer = 2, normalizer = 3;
  constexpr std::uint64_t model_type = 3, unigram = 1, bpe = 2, add_dummy_prefix = 3;
  Tokens tokens(size);
  tokens.adds_bos = true;
  tokens.adds_space = true;
  std::size_t count = 0;
  bool is_bpe = false;
  for (Fields field(model); field.next();) {
    if (field.number == piece) read_piece(field.bytes, tokens, count++);
    if (field.number == trainer) is_bpe = integer_field(field.bytes, model_type, unigram) == bpe;
    if (field.number == normalizer) tokens.adds_space = integer_field(field.bytes, add_dummy_prefix, 1) != 0;
  }
  if (count == 0) damaged();
  if (!is_bpe) fail("tokenizer.model is not a BPE model, the only kind that snug converts");
  return tokens;
}

}  // namespace snug::store::convert
