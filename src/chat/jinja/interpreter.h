// Walks a parsed template, once.
#pragma once

#include <forward_list>

#include "chat/jinja/builtins.h"
#include "chat/jinja/syntax.h"

namespace snug::chat::jinja {

class Interpreter {
 public:
  // `line` follows the progress, for the caller's error message.
  Interpreter(const Dict& context, std::chrono::system_clock::time_point now, std::size_t max_output_bytes, int& line);

  Text run(const Node& root);

 private:
  enum class Flow : std::uint8_t { onward, leave_loop, next_item };

  struct Variable {
    std::string_view name;
    Value value;
  };

  struct Scope {
    std::size_t parent;
    std::size_t serial;
    Vector<Variable> variables;
  };

  // Opens a scope for as long as it lives.
  class Inside {
   public:
    Inside(Interpreter& interpreter, ScopeId parent);
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside() { scopes_->pop_back(); }

   private:
    Vector<Scope>* scopes_;
  };

  // scopes.cpp
  ScopeId here() const { return {scopes_.size() - 1, scopes_.back().serial}; }
  Scope& scope(ScopeId id);
  Value look_up(std::string_view name) const;
  static void define(Scope& scope, std::string_view name, Value value);
  void define(std::string_view name, Value value) { define(scopes_.back(), name, std::move(value)); }
  void assign(const Node& target, const Value& value);

  // statements.cpp
  Flow execute(const Node& node, Text& out);
  Flow execute_branch(const Node& node, Text& out);
  Flow execute_with(const Node& node, Text& out);
  Flow execute_loop(const Node& node, const Value& source, ScopeId parent, std::size_t depth, Text& out);
  Value items_to_visit(const Node& loop, const Value& source);
  void print(const Node& node, Text& out);

  // expressions.cpp
  Value evaluate(const Node& node);
  Value dispatch(const Node& node);
  Value evaluate_collection(const Node& node);
  Value evaluate_operation(const Node& node);
  Value evaluate_slice(const Node& node);
  Value evaluate_comparison(const Node& node);
  Value evaluate_choice(const Node& node);
  Value capture(const Node& block);

  // calls.cpp
  Value evaluate_call(const Node& node);
  Arguments arguments_of(const Node& node);
  Value make_macro(const Node& node);
  Value call(const Value& callee, const Arguments& arguments);
  Value call_macro(const Closure& macro, const Arguments& arguments);
  Value call_loop(const Closure& loop, const Arguments& arguments);
  bool changed(const Closure& loop, const Arguments& arguments);

  const Dict* context_;
  std::chrono::system_clock::time_point now_;
  std::size_t max_output_bytes_;
  int* line_;
  int depth_ = 0;
  std::size_t scopes_opened_ = 0;
  Vector<Scope> scopes_;
  std::forward_list<Dict, Metered<Dict>> namespaces_;  // owned here, since they can refer to one another
};

}  // namespace snug::chat::jinja
