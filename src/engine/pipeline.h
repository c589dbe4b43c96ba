// The leader's side of a spread model: cuts a pass into parcels, so that all hosts work on it at once.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/parcel.h"
#include "graph/graph.h"
#include "plan/plan.h"

namespace snug::engine {

class Devices;

// The arguments must outlive it. `model` is the leader's share.
class Pipeline {
 public:
  Pipeline(Circuit& circuit, Devices& devices, const graph::Graph& model, const plan::Plan& plan);

  // Goes with the next parcel.
  void note(const CacheStep& step) { outgoing_.steps.push_back(step); }

  // Starts a later pass, of at most one parcel. The passes that were started so must be run in the same order.
  void send_ahead(const graph::Batch& batch);

  // Lets those that were not run go to waste. Their tokens can be sent again, unless the model is recurrent.
  void forget_ahead();

  // A pass that gives no result may leave its last parcels on their way, so that the next one's follow without a gap.
  void run(const graph::Batch& batch);

  // Finishes those. It must come before a cache gives up a page.
  void catch_up();

  // While there is nothing to run, and nothing is on its way.
  void rest();

  std::span<const float> logits(int output) const { return logits_.row(output); }
  std::span<const float> pooled(int row) const { return pooled_.row(row); }

 private:
  // One of a pass's results, from all its parcels.
  struct Gathered {
    Gathered(const graph::Graph& model, graph::ValueId id, graph::BatchLimits limits);
    std::span<const float> row(int index) const { return std::span(numbers).subspan(width * index, width); }

    graph::Rows rows;
    std::size_t width;
    std::vector<float> numbers;
  };

  // Returns the row where the next one starts.
  int send(const graph::Batch& batch, int first_row, int tokens);
  void finish(const graph::Batch& batch, int first_row, std::string_view rows);

  Circuit* circuit_;
  Devices* devices_;
  std::shared_ptr<const plan::Spread> spread_;
  bool may_trail_;    // a window or a recurrent state changes between passes
  int trailing_ = 0;  // parcels of earlier passes
  int ahead_ = 0;
  Parcel outgoing_;
  Parcel incoming_;
  std::string buffer_;
  std::vector<int> output_rows_;  // of the incoming parcel
  std::vector<int> outputs_;      // their places among the pass's
  Gathered logits_;
  Gathered pooled_;
};

}  // namespace snug::engine
