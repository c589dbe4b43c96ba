#include "store/convert/matcher.h"

#include <fmt/format.h>

#include "base/error.h"
#include "gguf/quote.h"

namespace snug::store::convert {

void Matcher::enter_layer(std::string_view source_layers, std::uint32_t layer) {
  source_prefix_ = fmt::format("{}.{}.", source_layers, layer);
  target_prefix_ = fmt::format("blk.{}.", layer);
}

void Matcher::weight(const std::string& source, const std::string& target, const Shape& shape, Reordering reordering) {
  recipe_.targets.push_back({target_prefix_ + target + ".weight", {take(source + ".weight", shape)}, reordering});
}

void Matcher::module(const std::string& source, const std::string& target, const Shape& shape, Reordering reordering) {
  weight(source, target, shape, reordering);
  if (!unused_.contains(source_prefix_ + source + ".bias")) return;
  const SourceTensor bias = take(source + ".bias", {reordering.transposed ? shape.back() : shape.front()});
  recipe_.targets.push_back({target_prefix_ + target + ".bias", {bias}, {.head_rows = reordering.head_rows}});
}

void Matcher::experts(const std::string& group, const std::string& matrix, const std::string& target,
                      const Shape& shape) {
  Target stack{target_prefix_ + target + ".weight"};
  for (std::uint32_t expert = 0; expert < recipe_.experts; ++expert) {
    stack.sources.push_back(take(fmt::format("{}.{}.{}.weight", group, expert, matrix), shape));
  }
  recipe_.targets.push_back(std::move(stack));
}

void Matcher::embeddings(const std::string& source, const Shape& shape) {
  // Of two tied matrices, a checkpoint may hold either or both.
  const bool only_output = !unused_.contains(source + ".weight") && unused_.contains("lm_head.weight");
  weight(recipe_.tied && only_output ? "lm_head" : source, "token_embd", shape);
  if (!recipe_.tied) weight("lm_head", "output", shape);
  unused_.erase("lm_head.weight");
}

void Matcher::rows_from(std::uint64_t first, const std::string& source, const std::string& target, const Shape& shape) {
  weight(source, target, shape);
  SourceTensor& tensor = recipe_.targets.back().sources.front();
  const Bytes skipped = tensor.size / shape.front() * first;
  tensor.shape.front() -= first;
  tensor.offset += skipped;
  tensor.size -= skipped;
}

void Matcher::ignore(std::string_view prefix) {
  std::erase_if(unused_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

void Matcher::finish() const {
  if (unused_.empty()) return;
  fail("the weights hold the tensor {}, which has no place in the {} model that config.json describes",
       gguf::quote(unused_.begin()->first), recipe_.architecture);
}

SourceTensor Matcher::take(const std::string& name, const Shape& shape) {
  const std::string full_name = source_prefix_ + name;
  const auto found = unused_.find(full_name);
  if (found == unused_.end()) fail("the weights lack the tensor {}", full_name);
  if (found->second.shape != shape) {
    fail("the tensor {} has the shape [{}], but config.json makes it [{}]", full_name,
         fmt::join(found->second.shape, ", "), fmt::join(shape, ", "));
  }
  return std::move(unused_.extract(found).mapped());
}

}  // namespace snug::store::convert
