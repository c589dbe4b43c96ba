// Gets a share's weights onto this host's disk: from its own copy of the model as far as that is the leader's to the
// byte, and else from the leader. What was sent is kept, a file for each layer, named by its digest.
#pragma once

#include <filesystem>
#include <vector>

#include "scheduler/words.h"

namespace snug::scheduler {

// The way to the leader, whose answers come in the order of the questions.
class Supplier {
 public:
  virtual ~Supplier() = default;
  virtual void tell(const Word& word) = 0;
  virtual Word hear() = 0;
};

struct Stock {
  ModelFiles headers;  // enough to build the whole model's graph from
  graph::Graph share;  // its weights lie in `files`
  std::vector<os::InputFile> files;
};

// Empty for a user without a home.
std::filesystem::path kept_shares_folder();

// A copy is looked for at the leader's path, and among the blobs of this host's store.
Stock take_stock(const LoadShare& load, const std::filesystem::path& store, Supplier& leader);

}  // namespace snug::scheduler
