#include "backends/cpu/kv_format.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/kernels.h"
#include "base/half.h"
#include "gguf/quantize.h"

namespace snug::cpu {
namespace {

// An infinity would turn the tokens that are masked from it into NaN.
float within_f16(float number) { return std::clamp(number, -gguf::largest_quantizable, gguf::largest_quantizable); }

// A number's place in a run of panels.
struct Spot {
  int column;
  int row;
};

Spot spot_of(KvPart part, int size, int token, int index) {
  if (part == KvPart::keys) return {token / panel_rows * size + index, token % panel_rows};
  return {index / panel_rows * page_tokens + token, index % panel_rows};
}

template <int bits>
struct Slab {
  static constexpr gguf::Type type = bits == 8 ? gguf::Type::q8_0 : gguf::Type::q4_0;
  static constexpr int word_codes = 32 / bits;
  static constexpr int bytes = slab_scale_bytes + page_tokens * slab_numbers * bits / 8;

  static int word_of(Spot spot) { return slab_scale_bytes / 4 + spot.column / word_codes * panel_rows + spot.row; }
  static int shift_of(Spot spot) { return spot.column % word_codes * bits; }

  static void store(std::byte* slab, KvPart part, int token, const float* numbers) {
    std::array<float, slab_numbers> tame;
    std::ranges::transform(numbers, numbers + slab_numbers, tame.begin(), within_f16);
    std::array<std::uint8_t, 2 + slab_numbers> block{0xff, 0x7f};  // no code stands for a NaN, but a scale can
    if (std::ranges::none_of(tame, [](float number) { return std::isnan(number); })) {
      gguf::quantize(type, tame, reinterpret_cast<std::byte*>(block.data()));
    }
    std::memcpy(slab + 2 * token, block.data(), 2);
    for (int i = 0; i < slab_numbers; ++i) {
      const std::uint32_t code = bits == 8 ? block[2 + i] : ((block[2 + i % 16] >> (i / 16 * 4)) & 15) ^ 8;
      const Spot spot = spot_of(part, slab_numbers, token, i);
      std::uint32_t& word = reinterpret_cast<std::uint32_t*>(slab)[word_of(spot)];
      word = (word & ~(((1U << bits) - 1) << shift_of(spot))) | code << shift_of(spot);
    }
  }

  static std::int32_t code_at(const std::byte* slab, KvPart part, int token, int index) {
    const Spot spot = spot_of(part, slab_numbers, token, index);
    const std::uint32_t word = reinterpret_cast<const std::uint32_t*>(slab)[word_of(spot)];
    return static_cast<std::int32_t>(word << (32 - bits - shift_of(spot))) >> (32 - bits);
  }

  static void load(const std::byte* slab, KvPart part, int token, float* numbers) {
    const float scale = from_f16(reinterpret_cast<const std::uint16_t*>(slab)[token]);
    for (int i = 0; i < slab_numbers; ++i) numbers[i] = static_cast<float>(code_at(slab, part, token, i)) * scale;
  }

  static void copy_row(const std::byte* slab, KvPart part, int token, int size, std::byte* row) {
    constexpr int code_bytes = slab_numbers * bits / 8;
    for (int first = 0; first < size; first += slab_numbers, slab += bytes, row += 2 + code_bytes) {
      std::memcpy(row, slab + 2 * token, 2);
      for (int i = 0; i < code_bytes; ++i) {
        const std::int32_t code = code_at(slab, part, token, i);
        row[2 + i] = static_cast<std::byte>(
            bits == 8 ? code : (code + 8) | (code_at(slab, part, token, i + slab_numbers / 2) + 8) << 4);
      }
    }
  }
};

}  // namespace

Bytes KvFormat::bytes() const {
  const int numbers = part == KvPart::keys ? size : round_up(size, panel_rows);
  return gguf::byte_size(type, static_cast<std::uint64_t>(numbers) * page_tokens);
}

void KvFormat::store(std::byte* head, int token, const float* numbers) const {
  if (type == gguf::Type::f16) {
    for (int i = 0; i < size; ++i) {
      const auto [column, row] = spot_of(part, size, token, i);
      reinterpret_cast<std::uint16_t*>(head)[column * panel_rows + row] = to_f16(within_f16(numbers[i]));
    }
    return;
  }
  for (int slab = 0; slab < size / slab_numbers; ++slab, numbers += slab_numbers) {
    if (type == gguf::Type::q8_0) {
      Slab<8>::store(head + slab * Slab<8>::bytes, part, token, numbers);
    } else {
      Slab<4>::store(head + slab * Slab<4>::bytes, part, token, numbers);
    }
  }
}

void KvFormat::load(const std::byte* head, int token, float* numbers) const {
  if (type == gguf::Type::f16) {
    for (int i = 0; i < size; ++i) {
      const auto [column, row] = spot_of(part, size, token, i);
      numbers[i] = from_f16(reinterpret_cast<const std::uint16_t*>(head)[column * panel_rows + row]);
    }
    return;
  }
  for (int slab = 0; slab < size / slab_numbers; ++slab, numbers += slab_numbers) {
    if (type == gguf::Type::q8_0) {
      Slab<8>::load(head + slab * Slab<8>::bytes, part, token, numbers);
    } else {
      Slab<4>::load(head + slab * Slab<4>::bytes, part, token, numbers);
    }
  }
}

void KvFormat::copy_row(const std::byte* head, int token, std::byte* row) const {
  if (type == gguf::Type::q8_0) return Slab<8>::copy_row(head, part, token, size, row);
  if (type == gguf::Type::q4_0) return Slab<4>::copy_row(head, part, token, size, row);
  constexpr int half_bytes = 2;
  const auto copy = [&](int index, int count) {
    const Spot spot = spot_of(part, size, token, index);
    std::memcpy(row + half_bytes * index, head + half_bytes * (spot.column * panel_rows + spot.row),
                half_bytes * count);
  };
  int index = 0;
  for (; part == KvPart::values && index + panel_rows <= size; index += panel_rows) copy(index, panel_rows);
  for (; index < size; ++index) copy(index, 1);
}

}  // namespace snug::cpu
