// Makes all kernels for one instruction set.
#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/float_matmul.h"
#include "backends/cpu/kernels/quantized_matmul.h"

namespace snug::cpu {

template <class S>
struct Activations {
  using X = Floats<S>;

  SNUG_INLINE static X times_sigmoid(X factor, X x) { return factor / (1.0F + exp<S>(-x)); }
  SNUG_INLINE static X silu(X x) { return times_sigmoid(x, x); }
  SNUG_INLINE static X sigmoid(X x) { return times_sigmoid(repeat<S>(1), x); }

  // In its tanh form.
  SNUG_INLINE static X gelu(X x) {
    return times_sigmoid(x, x * S::fma(x * x, repeat<S>(0.0713548163F), repeat<S>(1.5957691216F)));
  }

  SNUG_INLINE static X clamped(X x) {
    x = x > 7.0F ? repeat<S>(7) : x;
    return times_sigmoid(x, 1.702F * x);
  }

  template <X (*function)(X)>
  static void apply(float* values, int count) {
    for (int i = 0; i < count; i += S::lanes) store<S>(values + i, function(load<S, X>(values + i)));
  }
};

template <class S>
std::uint64_t peak(int rounds) {
  constexpr int chains = 12;
  Words<S> sums[chains] = {};
  Words<S> bytes = Words<S>{} + 1;
  for (int round = 0; round < rounds; ++round) {
    SNUG_UNROLL
    for (Words<S>& sum : sums) {
      bytes = S::pin(bytes);
      sum = S::pin(S::dot(sum, bytes, bytes));
    }
  }
  for (const Words<S>& sum : sums) bytes += sum;
  [[maybe_unused]] const volatile std::uint32_t kept = bytes[0];
  return std::uint64_t{4} * S::lanes * chains * rounds;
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
  using A = Activations<S>;
  return {
      .name = name,
      .multiply = [](gguf::Type type) { return find_multiply<S>(type, AllTypes{}); },
      .quantize_by_32 = quantize_by_32<S>,
      .quantize_by_256 = quantize_by_256<S>,
      .silu = A::template apply<A::silu>,
      .gelu = A::template apply<A::gelu>,
      .tanh = A::template apply<tanh<S>>,
      .sigmoid = A::template apply<A::sigmoid>,
      .clamped = A::template apply<A::clamped>,
      .attend = attend<S>,
      .peak = peak<S>,
  };
}

}  // namespace snug::cpu
