// Runs a parsed Go template, within the jinja::Budget of its caller.
#pragma once

#include <optional>

#include "chat/go/functions.h"
#include "chat/go/syntax.h"

namespace snug::chat::go {

class Interpreter {
 public:
  // `line` follows the template's line, for the caller's messages.
  Interpreter(const Program& program, Time now, std::size_t max_output, int& line);

  // Adds to the output. `context` is a dict, whose missing keys are no error.
  void run(const Node& body, const jinja::Value& context);

  jinja::Text take_output() { return std::move(out_); }

 private:
  enum class Flow { on, break_, continue_ };

  void run_template(const Node& body, const jinja::Value& dot);
  Flow execute(const Node& node, const jinja::Value& dot);
  Flow execute_range(const Node& node, const jinja::Value& dot);
  jinja::Value result_of(const Node& pipeline, const jinja::Value& dot);
  jinja::Value command(const Node& node, const jinja::Value& dot, const std::optional<jinja::Value>& piped);
  jinja::Value evaluate(const Node& node, const jinja::Value& dot);
  jinja::Value without_fields(const Node& node, const jinja::Value& dot);

  const Program& program_;
  Time now_;
  std::size_t max_output_;
  int& line_;
  int depth_ = 0;
  jinja::Value context_;
  jinja::List variables_;
  jinja::Text out_;
};

}  // namespace snug::chat::go
