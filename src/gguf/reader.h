// Opens a GGUF model and checks its header. No weight is read.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "gguf/metadata.h"
#include "gguf/source.h"
#include "gguf/types.h"
#include "os/file.h"

namespace snug::gguf {

struct Tensor {
  std::string name;
  Type type = Type::f32;
  std::array<std::uint64_t, 4> shape = {1, 1, 1, 1};  // a row's length comes first
  std::uint32_t part = 0;                             // which of the model's files holds it
  Bytes offset = 0;                                   // from the start of that file
  Bytes size = 0;

  std::uint64_t weights() const;  // how many it holds
};

// Adds `factor` times B A to a matrix. For the token embedding, A is a table with a row for each token.
struct LowRank {
  std::string target;
  Tensor a;
  Tensor b;
  float factor = 1;  // with the adapter's scale
};

// A LoRA adapter, whose shapes are known to suit the model's.
struct Adapter {
  std::string path;
  float scale = 1;
  std::vector<LowRank> changes;
  std::vector<Tensor> norms;  // take the place of the model's
};

// Every tensor is known to lie within its file.
struct Header {
  Metadata metadata;
  std::vector<Tensor> tensors;  // sorted by name
  Bytes size = 0;               // of the metadata and the tensors' descriptions, in all parts
  std::vector<Adapter> adapters;

  const Tensor* find(std::string_view name) const;
};

struct ModelFile {
  Header header;
  std::vector<os::InputFile> parts;
};

// `paths` is one file, which may be any part of a model split as NAME-00001-of-0000N.gguf, or else all the parts.
// Vision projectors may follow: the last becomes a further part, and its keys and tensors join the header.
// So may LoRA adapters, which become the last parts. The last ones are weighed by `adapter_scales`, and the rest by 1.
ModelFile open(std::span<const std::filesystem::path> paths, std::span<const float> adapter_scales = {});

// As `open` gives it, from all the files of a model. `more` are those of them that are on the disk.
Header read_header(const std::vector<Source>& sources, std::span<const std::filesystem::path> more,
                   std::span<const float> adapter_scales);

}  // namespace snug::gguf
