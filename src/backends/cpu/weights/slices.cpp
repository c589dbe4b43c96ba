#include "backends/cpu/weights/slices.h"

#include <algorithm>

#include "memory/ring.h"
#include "os/pages.h"

namespace snug::cpu {
namespace {

constexpr std::size_t no_sheet = ~std::size_t{0};
constexpr Bytes cache_line = 64;

constexpr Bytes slack = 2 * memory::Ring::piece_slack;

Sheet sheet_of(const graph::Linear& up, const std::optional<graph::Linear>& gate = {}) {
  return {.matrix = up.matrix,
          .gate = gate ? std::optional(gate->matrix) : std::nullopt,
          .bias = up.bias,
          .gate_bias = gate ? gate->bias : std::nullopt};
}

std::vector<Sheet> sheets_of(const graph::Operation& operation) {
  if (const auto* embed = std::get_if<graph::Embed>(&operation)) return {{embed->table}};
  if (const auto* gated = std::get_if<graph::GatedMatmul>(&operation)) return {sheet_of(gated->up, gated->gate)};
  if (const auto* by_head = std::get_if<graph::HeadMatmul>(&operation)) return {{by_head->matrix}};
  if (const auto* into = std::get_if<graph::ExpertGatedMatmul>(&operation)) {
    return {{into->up, into->gate, into->up_bias, into->gate_bias}};
  }
  if (const auto* out_of = std::get_if<graph::ExpertMatmul>(&operation))
    return {sheet_of({out_of->matrix, out_of->bias})};
  std::vector<Sheet> sheets;
  if (const auto* plain = std::get_if<graph::Matmul>(&operation)) {
    for (const graph::Linear& linear : plain->linears) sheets.push_back(sheet_of(linear));
  }
  return sheets;
}

}  // namespace

Slices::Slices(const graph::Graph& model)
    : model_(&model), of_node_(model.nodes.size()), sheet_of_weight_(model.weights.size(), no_sheet) {
  // Tables come last: one that the head multiplies too belongs where the head is.
  for (const bool tables : {false, true}) {
    for (std::size_t node = 0; node < model.nodes.size(); ++node) {
      if (std::holds_alternative<graph::Embed>(model.nodes[node].operation) != tables) continue;
      for (const Sheet& sheet : sheets_of(model.nodes[node].operation)) {
        const std::size_t index = add(sheet);
        if (of_node_[node].count++ == 0) of_node_[node].first = index;
      }
    }
  }
}

std::size_t Slices::add(Sheet sheet) {
  std::size_t& index = sheet_of_weight_[static_cast<std::size_t>(sheet.matrix)];
  if (index != no_sheet) return index;
  index = sheets_.size();
  if (sheet.gate) sheet_of_weight_[static_cast<std::size_t>(*sheet.gate)] = index;

  const graph::Weight& weight = (*model_)[sheet.matrix];
  const Bytes row_bytes = weight.row_bytes() + (sheet.gate ? (*model_)[*sheet.gate].row_bytes() : 0);
  // A slice and its slack fill one huge page, into which a disk reads fastest.
  const Bytes most_panels = std::max<Bytes>((os::Pages::huge_page - slack) / (row_bytes * panel_rows), 1);
  const int panels = divide_up(weight.rows, panel_rows);
  sheet.rows = weight.rows;
  sheet.experts = static_cast<int>(weight.experts.size());
  sheet.slice_rows = divide_up(panels, divide_up(panels, most_panels)) * panel_rows;
  sheet.first_slice = sheets_.empty() ? 0 : count();
  sheets_.push_back(sheet);

  Bytes slot = round_up(row_bytes * sheet.slice_rows + slack, os::InputFile::direct_alignment);
  if (slot > os::Pages::huge_page / 2) slot = round_up(slot, os::Pages::huge_page);
  slot_bytes_ = std::max(slot_bytes_, slot);
  return index;
}

Slice Slices::operator[](int index) const {
  const Sheet& sheet = *std::prev(std::ranges::upper_bound(sheets_, index, {}, &Sheet::first_slice));
  const int within = index - sheet.first_slice;
  const int first_row = within % sheet.slices_per_expert() * sheet.slice_rows;
  return {&sheet, within / sheet.slices_per_expert(), first_row, std::min(sheet.slice_rows, sheet.rows - first_row)};
}

std::span<const Sheet> Slices::of_node(std::size_t node) const {
  return sheets().subspan(of_node_[node].first, of_node_[node].count);
}

Matrix Slices::part(const Slice& slice, graph::WeightId id, Layout layout) const {
  const graph::Weight& weight = (*model_)[id];
  return {weight.type, layout, slice.rows, weight.columns};
}

Bytes Slices::gate_offset(const Slice& slice) const {
  return round_up(part(slice, slice.sheet->matrix, Layout::panels).bytes(), cache_line);
}

Bytes Slices::bytes(const Slice& slice) const {
  const std::optional<graph::WeightId> gate = slice.sheet->gate;
  return gate_offset(slice) + (gate ? round_up(part(slice, *gate, Layout::panels).bytes(), cache_line) : 0);
}

Bytes Slices::bytes(const Sheet& sheet) const {
  const Bytes whole = bytes((*this)[sheet.first_slice]) * (sheet.slices_per_expert() - 1);
  return (whole + bytes((*this)[sheet.end_slice() - 1])) * sheet.experts;
}

}  // namespace snug::cpu
