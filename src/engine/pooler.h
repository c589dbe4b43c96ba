// Makes embeddings and scores from the rows of a prompt, which may come in several passes.
#pragma once

#include <span>
#include <vector>

#include "engine/devices.h"
#include "engine/job.h"

namespace snug::engine {

class Pooler {
 public:
  // `model` and `ledger` must outlive it.
  Pooler(const graph::Graph& model, const plan::Plan& plan, memory::Ledger& ledger);

  // Throws unless the model gives what the request asks for.
  void check(const Request& request) const;

  // Says how the job may be fed.
  void prepare(Job& job) const;

  // Before a pass, which has a run for each share: adds the output rows that the pooled jobs need.
  void ask(std::span<const Share> shares, std::span<const graph::Run> runs, std::vector<int>& output_rows);

  // After it: takes in those rows, and finishes the event of each job whose prompt has ended.
  void gather(const Devices& devices, std::span<Event> events);

 private:
  // A pass's part of one prompt.
  struct Piece {
    RequestId id = 0;
    graph::Run run;
    bool last = false;
    int output = 0;
  };

  std::span<const float> take_in(const Piece& piece, const Devices& devices);

  const graph::Graph* model_;
  memory::Reservation reservation_;
  std::vector<float> gathered_;  // a row for each sequence
  std::vector<Piece> pieces_;
};

}  // namespace snug::engine
