// The values that a template computes with, which behave as Python's do.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "chat/jinja/text.h"

namespace snug::chat::jinja {

enum class Type : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  markup,  // a string after `safe` or `escape`
  list,
  tuple,
  range,
  view,       // of a dict's keys, values or items
  generator,  // what `map` and `select` give: always true, and used up by reading
  dict,
  name_space,
  loop,
  function,
  method,
  macro,
};

class Value;
class Dict;
struct Closure;
struct Node;
using List = Vector<Value>;

// Cheap to copy, and for one thread at a time. Only a namespace can change, and a value never owns one, so values
// form no cycles; and they nest at most max_value_nesting deep, so recursion over them is safe.
// An accessor throws an Error when the value is of another type.
class Value {
 public:
  Value();  // undefined
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  Value(Text text, Type type = Type::string);
  Value(List items, Type type = Type::list);
  Value(Dict dict);
  Value(Closure closure, Type type);
  static Value undefined(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(std::int64_t value, bool trusted = true);
  static Value count(std::size_t value, bool trusted = true);
  static Value real(double value, bool trusted = true);
  static Value string(std::string_view bytes, bool trusted = true);
  static Value name_space(Dict& attributes);  // which must outlive the value

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integral() || is(Type::real); }
  bool is_string() const { return is(Type::string) || is(Type::markup); }
  bool is_indexed() const { return type_ >= Type::list && type_ <= Type::range; }
  bool has_items() const { return type_ >= Type::list && type_ <= Type::generator; }
  bool is_iterable() const { return is(Type::undefined) || (type_ >= Type::string && type_ <= Type::dict); }
  bool is_same(const Value& other) const;
  std::string_view type_name() const;
  bool trusted() const;  // of a number, or of a whole string

  bool truthy() const;
  std::int64_t as_integer() const;
  double as_real() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const List& items() const;
  const Dict& dict() const;
  Dict& attributes() const;  // of a namespace
  const Closure& closure() const;

  // Both count a string in characters, and take constant time after the first call.
  std::size_t length() const;
  std::size_t offset_of(std::size_t character) const;

  // What a `for` visits, as a value that has items. Reads at most `limit` of them from a generator.
  Value iterate(std::size_t limit = SIZE_MAX) const;

  void require_defined() const;
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  void contain(const Value& part);

  Type type_ = Type::undefined;
  bool trusted_ = true;
  std::uint8_t nesting_ = 0;
  std::int64_t bits_ = 0;  // an integer, or those of a double
  std::shared_ptr<void> object_;
};

// Keeps the order of insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  const Vector<Entry>& entries() const { return entries_; }
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  void set(std::string_view key, Value value) { set(Value::string(key), std::move(value)); }

 private:
  std::size_t slot_of(const Value& key) const;

  Vector<Entry> entries_;
  Vector<std::size_t> slots_;  // open addressing: an entry's index plus one, or zero
};

// Names a scope on the interpreter's stack. The serial number tells whether it is still there.
struct ScopeId {
  std::size_t index = 0;
  std::size_t serial = 0;
};

// A function, bound method or macro, or the `loop` of one iteration.
struct Closure {
  Value name;
  Value self;                  // a method's object, or a loop's items
  const Node* node = nullptr;  // the macro or the loop
  ScopeId scope;               // in which that stands
  std::size_t index = 0;       // of the iteration
  std::size_t depth = 0;       // of a recursive loop
  bool varargs = false;        // whether a macro takes extra arguments by position
  bool kwargs = false;         // or by name
};

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

}  // namespace snug::chat::jinja
