// Turns a safetensors repository into one GGUF file while its weights stream by, in bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/progress.h"

namespace snug::gguf {
struct Header;
}

namespace snug::store::convert {

enum class Quantization {
  none,  // 16-bit floats stay as they are, and 32-bit ones become F16
  f16,
  bf16,
  q8_0,
  q4_0,
  q4_k_m,
  f32,
  q6_k,
  q5_k_m,
  q5_k_s,
  q5_1,
  q5_0,
  q4_k_s,
  q4_1,
  iq4_nl,
  iq4_xs,
  q3_k_l,
  q3_k_m,
  q3_k_s,
  q2_k,
};

// Reads "Q4_K_M" in any letter case. Returns nothing for another name.
std::optional<Quantization> parse_quantization(std::string_view name);
std::string quantization_names();  // "F16, BF16, …"

// As `parse_quantization`, but throws Failure::usage with the choices.
Quantization quantization_named(std::string_view name);

inline constexpr std::string_view pooling_file = "1_Pooling/config.json";

// The files at the top of a folder or of a remote repository, and `pooling_file`.
class Repository {
 public:
  using Receiver = std::function<void(std::span<const std::byte>)>;

  virtual ~Repository() = default;

  // Nothing if there is no such file.
  virtual std::optional<Bytes> size(const std::string& file) = 0;

  // Hands over exactly these bytes, in order, in pieces of any size, on the calling thread. `receive` may throw.
  virtual void stream(const std::string& file, Bytes offset, Bytes size, const Receiver& receive) = 0;
};

// Where the GGUF file goes. Writes mostly follow each other, but experts and transposed matrices arrive in another
// order than they are stored. Every byte of the file is written.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void write(Bytes offset, std::span<const std::byte> bytes) = 0;

  // Called after each source tensor. If all that was written so far is kept, `run` can go on from `tensors_done`.
  virtual void checkpoint(std::uint64_t tensors_done) = 0;
};

// The same files and quantisation always give the same bytes.
class Conversion {
 public:
  // Reads the configuration and the tokenizer (each file whole, in one call) and the start of each weight file, and
  // throws if the model cannot be converted. The repository must outlive the Conversion.
  Conversion(Repository& repository, Quantization quantization);

  // Likewise for a LoRA adapter of this model, as PEFT saves one.
  Conversion(Repository& repository, const gguf::Header& model);
  ~Conversion();

  std::string_view header() const;  // the file's first bytes, up to its first tensor at least
  Bytes output_size() const;

  // Streams each weight file in one call, from its first byte to its last. With `tensors_done` from a checkpoint, it
  // leaves out the finished files, and starts within the next one. Progress counts the bytes of the weight files.
  void run(Sink& sink, std::uint64_t tensors_done, unsigned threads, const Progress& progress);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::store::convert
