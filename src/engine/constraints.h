// Holds answers to their grammars. Until the first grammar comes it takes no memory, and knows no token's bytes.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "engine/sampler.h"
#include "graph/graph.h"
#include "memory/ledger.h"
#include "os/file.h"

namespace snug::engine {

// A request's grammar, ready to be followed.
struct Constraint;

class Constraints {
 public:
  // `file` has the model's vocabulary. All must outlive this, and this the constraints that it makes.
  Constraints(const graph::Graph& model, const os::InputFile& file, int sequences, memory::Ledger& ledger);
  ~Constraints();

  // Throws for a faulty grammar, and Failure::memory when there is no room for it.
  std::shared_ptr<const Constraint> compile(std::string_view gbnf);

  // What may follow the answer; it lasts until the next call. Each sequence goes on from where it was, if the answer
  // does. This and the filter throw Failure::usage when the grammar is past a limit.
  Filter& after(int sequence, const Constraint& constraint, std::span<const Token> answer,
                std::span<const Token> end_tokens);

 private:
  struct Tables;

  void load();

  const graph::Graph* model_;
  const os::InputFile* file_;
  int sequences_;
  memory::Ledger* ledger_;
  std::unique_ptr<Tables> tables_;
};

}  // namespace snug::engine
