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
      if constexpr (DotsSquares<S>) {
        sum = S::pin(S::dot_square(sum, bytes, bytes));
      } else {
        sum = S::pin(S::dot(sum, bytes, bytes));
      }
    }
  }
  for (const Words<S>& sum : sums) bytes += sum;
  [[maybe_unused]] const volatile std::uint32_t kept = bytes[0];
  return std::uint64_t{DotsSquares<S> ? 8 : 4} * S::lanes * chains * rounds;
}

// What `kernel_of` gives for that one of `Types`.
template <class... Types>
Kernels::Multiply find_kernel(gguf::Type type, TypeList<Types...> /*types*/, auto kernel_of) {
  Kernels::Multiply found = nullptr;
  ((found = type == Types::format.type ? kernel_of(Types{}) : found), ...);
  return found;
}

// For a set that differs from another only in how it multiplies bytes.
template <class S>
constexpr Kernels with_integers_of(std::string_view name, Kernels kernels) {
  kernels.name = name;
  kernels.multiply_quantized = [](gguf::Type type) {
    return find_kernel(type, QuantizedTypes{}, []<class Type>(Type) { return &multiply_quantized<S, Type>; });
  };
  kernels.quantize_by_32 = quantize_by_32<S>;
  kernels.quantize_by_256 = quantize_by_256<S>;
  kernels.peak = peak<S>;
  return kernels;
}

template <class S>
consteval Kernels make_kernels(std::string_view name) {
  using A = Activations<S>;
  const Kernels for_floats = {
      .multiply_floats =
          [](gguf::Type type) {
            return find_kernel(type, FloatTypes{}, []<class Type>(Type) { return &multiply_floats<S, Type>; });
          },
      .silu = A::template apply<A::silu>,
      .gelu = A::template apply<A::gelu>,
      .tanh = A::template apply<tanh<S>>,
      .sigmoid = A::template apply<A::sigmoid>,
      .clamped = A::template apply<A::clamped>,
      .attend = attend<S>,
  };
  return with_integers_of<S>(name, for_floats);
}

}  // namespace snug::cpu
