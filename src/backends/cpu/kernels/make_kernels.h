// Makes all kernels for one instruction set.
#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/float_matmul.h"
#include "backends/cpu/kernels/quantized_matmul.h"

namespace snug::cpu {

// x * sigmoid(x * (linear + cubic * x^2)) is SiLU, or GELU in its tanh form.
template <class S>
SNUG_INLINE void activate(float* values, int count, float linear, float cubic) {
  for (int i = 0; i < count; i += S::lanes) {
    const auto x = load<S, Floats<S>>(values + i);
    const Floats<S> slope = cubic == 0 ? repeat<S>(linear) : S::fma(x * x, repeat<S>(cubic), repeat<S>(linear));
    store<S>(values + i, x / (1.0F + exp<S>(-x * slope)));
  }
}

template <class S, class Type, class... Others>
Kernels::Multiply find_multiply(gguf::Type type, TypeList<Type, Others...> /*types*/) {
  if constexpr (sizeof...(Others) > 0) {
    if (type != Type::format.type) return find_multiply<S>(type, TypeList<Others...>{});
  }
  if constexpr (Type::format.input() == InputForm::floats) {
    return multiply_floats<S, Type>;
  } else {
    return multiply_quantized<S, Type>;
  }
}

template <class S>
consteval Kernels make_kernels(std::string_view name) {
  return {
      .name = name,
      .multiply = [](gguf::Type type) { return find_multiply<S>(type, AllTypes{}); },
      .quantize_by_32 = quantize_by_32<S>,
      .quantize_by_256 = quantize_by_256<S>,
      .silu = [](float* values, int count) { activate<S>(values, count, 1, 0); },
      .gelu = [](float* values, int count) { activate<S>(values, count, 1.5957691216F, 0.0713548163F); },
      .attend = attend<S>,
  };
}

}  // namespace snug::cpu
