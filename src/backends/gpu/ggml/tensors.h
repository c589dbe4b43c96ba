// ggml's tensors, at offsets of our own choosing.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "backends/gpu/ggml/library.h"
#include "base/bytes.h"
#include "gguf/types.h"

namespace snug::gpu {

// Somewhere on a card. Without a buffer it is nowhere, which serves to ask what the card could run.
struct Place {
  ggml_backend_buffer_t buffer = nullptr;
  ggml_tensor* bytes = nullptr;  // the whole buffer, for transfers
  Bytes offset = 0;

  Place operator+(Bytes distance) const { return {buffer, bytes, offset + distance}; }
};

using Dimensions = std::array<std::int64_t, 3>;

// ggml numbers its types as GGUF does.
inline ggml_type to_ggml(gguf::Type type) { return static_cast<ggml_type>(type); }

// Gives a tensor, or an operation's result, its memory.
ggml_tensor* put(ggml_tensor* tensor, Place place);
Place where(const ggml_tensor* tensor);  // not for transfers

// Owns the descriptions of up to `most` tensors. ggml aborts at one more.
class Tensors {
 public:
  explicit Tensors(std::size_t most, Bytes other_bytes = 0);

  ggml_context* context() const { return context_.get(); }
  ggml_tensor* make(ggml_type type, Dimensions size, Place place) const;

 private:
  std::unique_ptr<ggml_context, void (*)(ggml_context*)> context_;
};

// Operations in the order they run.
class Program : public Tensors {
 public:
  explicit Program(std::size_t most);

  ggml_cgraph* graph() const { return graph_; }

  // Appends the operation, after those that it depends on and that are not there yet.
  ggml_tensor* append(ggml_tensor* result);

  // Call it once they have run: their results stay, as plain inputs of what is appended next.
  void forget_operations();

 private:
  ggml_cgraph* graph_;
};

}  // namespace snug::gpu
