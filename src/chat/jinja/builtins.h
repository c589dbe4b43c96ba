// Filters, tests, methods and global functions: tables of them, and one way to call them.
#pragma once

#include <array>
#include <chrono>
#include <span>

#include "chat/jinja/value.h"

namespace snug::chat::jinja {

struct Arguments {
  List positional;
  Dict named;
};

class Call;

struct Builtin {
  std::string_view name;
  std::array<std::string_view, 4> parameters;  // or just "*", for any arguments
  Value (*function)(const Value& self, const Call& call);
};

// Arguments, checked against a builtin's parameters and read by the parameter's position.
class Call {
 public:
  Call(const Builtin& builtin, const Arguments& arguments);

  const Value* find(std::size_t index) const;
  const Value& operator[](std::size_t index) const;  // a required one
  Value get(std::size_t index, const Value& fallback = Value::none()) const;
  std::int64_t integer(std::size_t index, std::int64_t fallback) const;  // none too gives the fallback
  bool flag(std::size_t index) const { return get(index).truthy(); }
  const Arguments& arguments() const { return *arguments_; }

 private:
  const Builtin* builtin_;
  const Arguments* arguments_;
};

std::span<const Builtin> scalar_filters();
std::span<const Builtin> list_filters();
std::span<const Builtin> predicates();
std::span<const Builtin> methods_of(const Value& object);
std::span<const Builtin> functions();  // whose `self` is the time, in seconds since 1970

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& input, const Arguments& arguments);
Value call_method(std::string_view name, const Value& object, const Arguments& arguments);
Value call_function(std::string_view name, std::chrono::system_clock::time_point now, const Arguments& arguments);

bool has_method(const Value& object, std::string_view name);
bool has_function(std::string_view name);
Value loop_attribute(const Value& loop, const Value& name);
List pairs_of(const Dict& dict);

}  // namespace snug::chat::jinja
