// Which type each tensor gets. The mixes are llama.cpp's, so that a name such as Q4_K_M means what users expect.
#pragma once

#include <optional>

#include "gguf/reader.h"
#include "store/convert/convert.h"

namespace snug::store::convert {

struct Mix {
  Quantization quantization;
  std::string_view name;
  std::uint32_t file_type;  // GGUF's general.file_type
  gguf::Type usual_type;
};

// For any but `none`.
const Mix& mix_of(Quantization quantization);

// Says in a file's keys that it holds the mix.
void label(gguf::Metadata& metadata, const Mix& mix);

// A mix, for one model.
class Mixer {
 public:
  // `tied` is whether the embedding is the output matrix too.
  Mixer(const Mix& mix, const gguf::Metadata& metadata, bool tied);

  // Goes by the name and the shape. Nothing for a tensor that is too small or too sensitive to be worth rounding.
  std::optional<gguf::Type> type_for(const gguf::Tensor& tensor) const;

 private:
  gguf::Type wanted_for(std::string_view name) const;
  gguf::Type for_values(std::int64_t layer) const;
  gguf::Type for_attention_output() const;
  gguf::Type for_down(std::int64_t layer) const;
  bool is_sensitive(std::int64_t layer) const;
  bool is(std::initializer_list<Quantization> any) const;

  Mix mix_;
  bool tied_;
  std::int64_t layers_;
  std::int64_t heads_per_key_;
  bool like_mixtral_;  // beside its experts, attention is small enough to be kept precise
};

}  // namespace snug::store::convert
