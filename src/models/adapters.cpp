#include "models/adapters.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "gguf/quote.h"
#include "models/tensors.h"

namespace snug::models {
namespace {

using graph::Use;
using graph::ValueId;
using graph::WeightId;

constexpr std::string_view token_table = "token_embd.weight";

graph::Weight weight_of(const gguf::Tensor& tensor, Use use) {
  return {.name = tensor.name,
          .type = tensor.type,
          .use = use,
          .columns = static_cast<int>(tensor.shape[0]),
          .rows = static_cast<int>(tensor.shape[1]),
          .experts = {{tensor.part, tensor.offset}}};
}

// Copies the nodes one by one, with an adapter's after those that it changes. Values keep their numbers, so the
// readers of a result stay as they are.
class Rewriter {
 public:
  Rewriter(graph::Graph& graph, const gguf::Header& header, const gguf::Adapter& adapter)
      : graph_(graph), header_(header), adapter_(adapter) {
    for (const gguf::LowRank& change : adapter.changes) changes_[change.target] = &change;
  }

  void run() {
    const std::vector<graph::Node> nodes = std::exchange(graph_.nodes, {});
    for (graph::Stage& stage : graph_.stages) {
      stage_ = &stage;
      const auto own = std::span(nodes).subspan(stage.first_node, stage.end_node - stage.first_node);
      stage.first_node = graph_.nodes.size();
      for (const graph::Node& node : own) rewrite(node);
      stage.end_node = graph_.nodes.size();
    }
    check_all_applied();
    if (adapter_.scale != 0) replace_norms();
  }

 private:
  const gguf::LowRank* change_to(std::string_view name) const {
    const auto found = changes_.find(name);
    return found == changes_.end() ? nullptr : found->second;
  }

  const gguf::LowRank* change_to(const graph::Linear& linear) const {
    const std::string& name = graph_[linear.matrix].name;
    return change_to(name == token_table ? "output.weight" : std::string_view(name));
  }

  void rewrite(const graph::Node& node) {
    layer_ = node.layer;
    rows_ = graph_[node.outputs[0]].rows;
    const auto* embed = std::get_if<graph::Embed>(&node.operation);
    const auto* matmul = std::get_if<graph::Matmul>(&node.operation);
    const auto* gated = std::get_if<graph::GatedMatmul>(&node.operation);
    if (matmul != nullptr) {
      project(matmul->linears, node.inputs[0], node.outputs);
    } else if (gated != nullptr && gated->gate && gated->activation != graph::Activation::clamped &&
               (change_to(*gated->gate) != nullptr || change_to(gated->up) != nullptr)) {
      const std::vector<ValueId> halves = {like(node.outputs[0]), like(node.outputs[0])};
      project({gated->up, *gated->gate}, node.inputs[0], halves);
      add_node(graph::Gate{gated->activation}, halves, node.outputs[0]);
    } else if (embed != nullptr && graph_[embed->table].name == token_table && change_to(token_table) != nullptr) {
      look_up(*embed, *change_to(token_table), node.outputs[0]);
    } else {
      graph_.nodes.push_back(node);
    }
  }

  void project(const std::vector<graph::Linear>& linears, ValueId x, const std::vector<ValueId>& results) {
    std::vector<ValueId> plain = results;
    for (std::size_t i = 0; i < linears.size(); ++i) {
      if (change_to(linears[i]) != nullptr) plain[i] = like(results[i]);
    }
    graph_.nodes.push_back({graph::Matmul{linears}, {x}, plain, layer_});

    std::map<const gguf::LowRank*, ValueId> narrowed;  // the parts of a fused tensor share it
    for (std::size_t i = 0; i < linears.size(); ++i) {
      const gguf::LowRank* change = change_to(linears[i]);
      if (change == nullptr) continue;
      if (!narrowed.contains(change)) {
        narrowed[change] = narrow(*change, graph::Matmul{{{add_weight(weight_of(change->a, Use::matrix))}}}, {x});
      }
      const graph::Weight& base = graph_[linears[i].matrix];
      const auto first_row =
          static_cast<int>((base.experts[0].offset - header_.find(base.name)->offset) / base.row_bytes());
      widen(slice(weight_of(change->b, Use::matrix), first_row, base.rows), narrowed[change], plain[i], results[i]);
      applied_.insert(change);
      adapted_.insert(linears[i].matrix);
    }
  }

  void look_up(const graph::Embed& embed, const gguf::LowRank& change, ValueId result) {
    const ValueId plain = add_node(embed, {}, like(result));
    const ValueId narrowed = narrow(change, graph::Embed{add_weight(weight_of(change.a, Use::table))}, {});
    widen(weight_of(change.b, Use::matrix), narrowed, plain, result);
    applied_.insert(&change);
    adapted_.insert(embed.table);
  }

  // The factor costs least where the rows are narrowest.
  ValueId narrow(const gguf::LowRank& change, graph::Operation by_a, std::vector<ValueId> inputs) {
    const ValueId x = add_node(std::move(by_a), std::move(inputs), add_value(static_cast<int>(change.b.shape[0])));
    return change.factor == 1 ? x : add_node(graph::Scale{change.factor}, {x}, like(x));
  }

  void widen(graph::Weight b, ValueId narrowed, ValueId plain, ValueId result) {
    const ValueId difference = add_node(graph::Matmul{{{add_weight(std::move(b))}}}, {narrowed}, like(result));
    add_node(graph::Add{}, {plain, difference}, result);
  }

  ValueId add_node(graph::Operation operation, std::vector<ValueId> inputs, ValueId output) {
    graph_.nodes.push_back({std::move(operation), std::move(inputs), {output}, layer_});
    return output;
  }

  ValueId add_value(int width) {
    graph_.values.push_back({width, rows_});
    return static_cast<ValueId>(graph_.values.size() - 1);
  }

  ValueId like(ValueId other) { return add_value(graph_[other].width); }

  WeightId add_weight(graph::Weight weight) {
    graph_.weights.push_back(std::move(weight));
    return stage_->weights.emplace_back(static_cast<WeightId>(graph_.weights.size() - 1));
  }

  // A change that is left out, even from some rows of a tensor, would make the answers silently wrong.
  void check_all_applied() const {
    const auto refuse = [&](const gguf::LowRank& change) {
      fail("{}: it changes the tensor {}, which snug cannot adapt in a {} model", adapter_.path,
           gguf::quote(change.target), graph_.family);
    };
    for (const gguf::LowRank& change : adapter_.changes) {
      if (!applied_.contains(&change)) refuse(change);
    }
    for (std::size_t id = 0; id < graph_.weights.size(); ++id) {
      const gguf::LowRank* change = change_to(graph_.weights[id].name);
      if (change != nullptr && !adapted_.contains(static_cast<WeightId>(id))) refuse(*change);
    }
  }

  void replace_norms() {
    std::map<std::string_view, const gguf::Tensor*> norms;
    for (const gguf::Tensor& norm : adapter_.norms) norms[norm.name] = &norm;
    for (graph::Weight& weight : graph_.weights) {
      const auto found = norms.find(weight.name);
      if (found == norms.end() || weight.use != Use::vector) continue;
      if (std::cmp_not_equal(weight.columns, found->second->weights())) continue;
      weight.type = found->second->type;
      weight.experts = {{found->second->part, found->second->offset}};
      norms.erase(found);
    }
    if (norms.empty()) return;
    fail("{}: it replaces the tensor {}, which snug cannot do in a {} model", adapter_.path,
         gguf::quote(norms.begin()->first), graph_.family);
  }

  graph::Graph& graph_;
  const gguf::Header& header_;
  const gguf::Adapter& adapter_;
  std::map<std::string_view, const gguf::LowRank*> changes_;
  std::set<const gguf::LowRank*> applied_;
  std::set<WeightId> adapted_;

  // Of the node that is being rewritten.
  graph::Stage* stage_ = nullptr;
  int layer_ = 0;
  graph::Rows rows_ = graph::Rows::tokens;
};

}  // namespace

void apply_adapters(graph::Graph& graph, const gguf::Header& header) {
  for (const gguf::Adapter& adapter : header.adapters) Rewriter(graph, header, adapter).run();
}

}  // namespace snug::models
