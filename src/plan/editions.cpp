#include "plan/editions.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace snug::plan {
namespace {

constexpr std::string_view opening = "Use the same model in ";

// Bits for each weight, in files that llama.cpp makes.
struct Mix {
  const char* name;
  double usual;   // on average over the matrices
  double narrow;  // likewise, where rows are not whole blocks of 256
  double head;    // of the matrix that gives the logits
};

constexpr auto mixes = std::to_array<Mix>({
    {"Q8_0", 8.5, 8.5, 8.5},
    {"Q6_K", 6.57, 8.5, 6.57},
    {"Q5_K_M", 5.75, 6.4, 6.57},
    {"Q4_K_M", 4.9, 5.95, 6.57},
    {"IQ4_XS", 4.35, 4.7, 6.57},
    {"Q3_K_M", 3.95, 5, 6.57},
    {"IQ3_M", 3.7, 4.8, 6.57},
    {"IQ3_XXS", 3.25, 4.6, 5.5},
    {"IQ2_M", 2.8, 4.6, 5.5},
    {"IQ2_XS", 2.45, 4.6, 5.5},
    {"IQ2_XXS", 2.2, 4.6, 5.5},
    {"IQ1_M", 1.95, 4.6, 5.5},
    {"IQ1_S", 1.8, 4.6, 5.5},
});
constexpr double least_fine_bits = 3;

double bits_in(const Mix& mix, const graph::Weight& weight, bool is_head) {
  const double own = 8 * static_cast<double>(weight.row_bytes()) / weight.columns;
  const bool stays = weight.use == graph::Use::vector || weight.type == gguf::Type::mxfp4 ||
                     weight.name.find("ffn_gate_inp") != std::string::npos || weight.name.starts_with("position_embd");
  if (stays) return own;
  if (weight.columns % 32 != 0) return 16;
  if (weight.columns % 256 != 0) return is_head ? mixes.front().head : mix.narrow;
  return is_head ? mix.head : mix.usual;
}

}  // namespace

std::vector<Edition> usual_editions(const graph::Graph& model) {
  const bool tied = std::ranges::count(model.weights, "output.weight", &graph::Weight::name) == 0;
  std::vector<Edition> editions;
  for (const Mix& mix : mixes) {
    double bits = 0;
    for (const graph::Weight& weight : model.weights) {
      const double rows = static_cast<double>(weight.rows) * static_cast<double>(weight.experts.size());
      const bool is_head = weight.name == (tied ? "token_embd.weight" : "output.weight");
      bits += rows * weight.columns * bits_in(mix, weight, is_head);
    }
    // Where coarser types save little, the mix is not worth its loss.
    const auto size = static_cast<Bytes>(bits / 8);
    if (editions.empty() || size < editions.back().size - editions.back().size / 32) {
      editions.push_back({mix.name, size, mix.usual < least_fine_bits});
    }
  }
  return editions;
}

const Edition* largest_within(std::span<const Edition> editions, Bytes room) {
  const Edition* largest = nullptr;
  for (const Edition& edition : editions) {
    if (edition.size <= room && (largest == nullptr || edition.size > largest->size)) largest = &edition;
  }
  return largest;
}

std::string suggest_estimate(const Edition& edition) {
  return fmt::format("{}{}, at about {}{}.", opening, edition.name, format_bytes(edition.size),
                     edition.coarse ? ", which answers clearly worse" : "");
}

void suggest_published(std::span<const Edition> editions, Refusal& refusal) {
  std::vector<std::string>& sentences = refusal.suggestions;
  auto place = std::ranges::find_if(sentences, [](const std::string& text) { return text.starts_with(opening); });
  if (const Edition* edition = largest_within(editions, refusal.weights_room)) {
    if (place == sentences.end()) place = sentences.emplace(sentences.begin());
    *place = fmt::format("{}{}: {}.", opening, format_bytes(edition->size), edition->name);
  } else if (place != sentences.end() && !editions.empty()) {
    *place += " This repository has none so small.";
  }
}

}  // namespace snug::plan
