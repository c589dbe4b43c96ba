#include "chat/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::jinja {
namespace {

constexpr std::size_t characters_per_mark = 16;

struct String {
  Text text;
  std::size_t length = 0;
  Vector<std::size_t> marks;  // where every few characters start; made on first use
};

struct Sequence {
  List items;
  std::size_t consumed = 0;  // of a generator
};

template <typename T>
std::shared_ptr<void> share(T object) {
  return std::allocate_shared<T>(Metered<T>(), std::move(object));
}

const String& indexed(void* object) {
  String& string = *static_cast<String*>(object);
  if (!string.marks.empty()) return string;
  for (std::size_t offset = 0; offset < string.text.size(); ++string.length) {
    if (string.length % characters_per_mark == 0) string.marks.push_back(offset);
    offset += character_at(string.text.view(), offset).size;
  }
  return string;
}

}  // namespace

Value::Value() = default;
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value::Value(Text text, Type type) : type_(type), object_(share(String{std::move(text)})) {}

Value::Value(List items, Type type) : type_(type) {
  for (const Value& item : items) contain(item);
  object_ = share(Sequence{std::move(items)});
}

Value::Value(Dict dict) : type_(Type::dict) {
  for (const auto& [key, value] : dict.entries()) {
    contain(key);
    contain(value);
  }
  object_ = share(std::move(dict));
}

Value::Value(Closure closure, Type type) : type_(type) {
  contain(closure.self);
  object_ = share(std::move(closure));
}

void Value::contain(const Value& part) {
  Budget::spend();
  if (part.nesting_ >= max_value_nesting) fail("a value nests more than {} levels deep", max_value_nesting);
  nesting_ = std::max(nesting_, static_cast<std::uint8_t>(part.nesting_ + 1));
}

Value Value::undefined(const Value& name) {
  Value result;
  if (name.is_string()) result.object_ = name.object_;
  return result;
}

Value Value::none() {
  Value result;
  result.type_ = Type::none;
  return result;
}

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.type_ = Type::boolean;
  return result;
}

Value Value::integer(std::int64_t value, bool trusted) {
  Value result;
  result.type_ = Type::integer;
  result.trusted_ = trusted;
  result.bits_ = value;
  return result;
}

Value Value::count(std::size_t value, bool trusted) { return integer(static_cast<std::int64_t>(value), trusted); }

Value Value::real(double value, bool trusted) {
  Value result = integer(std::bit_cast<std::int64_t>(value), trusted);
  result.type_ = Type::real;
  return result;
}

Value Value::string(std::string_view bytes, bool trusted) { return {Text(bytes, trusted)}; }

Value Value::name_space(Dict& attributes) {
  Value result;
  result.type_ = Type::name_space;
  result.object_ = std::shared_ptr<void>(std::shared_ptr<void>(), &attributes);
  return result;
}

bool Value::is_same(const Value& other) const {
  return type_ == other.type_ && bits_ == other.bits_ && object_ == other.object_;
}

std::string_view Value::type_name() const {
  static constexpr std::array names = {"undefined", "none",      "bool",  "int",      "float",  "str",
                                       "str",       "list",      "tuple", "range",    "view",   "generator",
                                       "dict",      "namespace", "loop",  "function", "method", "macro"};
  static_assert(names.size() == static_cast<std::size_t>(Type::macro) + 1);
  return names.at(static_cast<std::size_t>(type_));
}

bool Value::trusted() const { return is_string() ? text().trusted() : trusted_; }

bool Value::truthy() const {
  if (is(Type::undefined) || is(Type::none)) return false;
  if (is_number()) return as_real() != 0;
  if (is_string()) return !text().empty();
  return !is_iterable() || is(Type::generator) || length() > 0;
}

std::int64_t Value::as_integer() const {
  if (!is_integral()) reject("an integer");
  return bits_;
}

double Value::as_real() const {
  if (!is_number()) reject("a number");
  return is(Type::real) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

const Text& Value::text() const {
  if (!is_string()) reject("a string");
  return static_cast<const String*>(object_.get())->text;
}

const List& Value::items() const {
  if (!has_items()) reject("a list");
  return static_cast<const Sequence*>(object_.get())->items;
}

const Dict& Value::dict() const {
  if (!is(Type::dict)) reject("a dict");
  return *static_cast<const Dict*>(object_.get());
}

Dict& Value::attributes() const {
  if (!is(Type::name_space)) reject("a namespace");
  return *static_cast<Dict*>(object_.get());
}

const Closure& Value::closure() const {
  if (type_ < Type::loop) reject("something to call");
  return *static_cast<const Closure*>(object_.get());
}

std::size_t Value::length() const {
  if (is(Type::undefined)) return 0;
  if (is_string()) return indexed(object_.get()).length;
  if (is(Type::dict)) return dict().entries().size();
  if (!has_items() || is(Type::generator)) reject("something with a length");
  return items().size();
}

std::size_t Value::offset_of(std::size_t character) const {
  const std::string_view bytes = view();
  const String& string = indexed(object_.get());
  if (character >= string.length) return bytes.size();
  if (string.length == bytes.size()) return character;
  std::size_t offset = string.marks[character / characters_per_mark];
  for (std::size_t i = 0; i < character % characters_per_mark; ++i) offset += character_at(bytes, offset).size;
  return offset;
}

Value Value::iterate(std::size_t limit) const {
  if (!is_iterable()) reject("something to loop over");
  List result;
  if (is(Type::generator)) {
    auto& [all, consumed] = *static_cast<Sequence*>(object_.get());
    while (consumed < all.size() && result.size() < limit) result.push_back(all[consumed++]);
  } else if (has_items()) {
    return *this;
  } else if (is(Type::dict)) {
    for (const auto& entry : dict().entries()) result.push_back(entry.key);
  } else if (is_string()) {
    for (std::size_t offset = 0, end = 0; offset < text().size() && result.size() < limit; offset = end) {
      end += character_at(view(), offset).size;
      result.emplace_back(text().slice(offset, end));
    }
  }
  return {std::move(result)};
}

void Value::require_defined() const {
  if (!is(Type::undefined)) return;
  if (!object_) fail("a value is undefined");
  fail("'{}' is undefined", static_cast<const String*>(object_.get())->text.view());
}

void Value::reject(std::string_view expected) const {
  require_defined();
  fail("expected {}, not {}", expected, type_name());
}

namespace {

std::size_t hash(const Value& key) {
  if (key.is_number()) return std::hash<double>()(key.as_real());
  if (key.is(Type::list) || key.is(Type::dict)) key.reject("something that can be a key");
  if (!key.is_string()) return 0;
  Budget::spend_on_bytes(key.text().size());
  return std::hash<std::string_view>()(key.view());
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() &&
         std::all_of(left.entries().begin(), left.entries().end(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

}  // namespace

std::size_t Dict::slot_of(const Value& key) const {
  std::size_t slot = hash(key) % slots_.size();
  while (slots_[slot] != 0 && !equal(entries_[slots_[slot] - 1].key, key)) slot = (slot + 1) % slots_.size();
  return slot;
}

const Value* Dict::find(const Value& key) const {
  const std::size_t found = slots_.empty() ? 0 : slots_[slot_of(key)];
  return found == 0 ? nullptr : &entries_[found - 1].value;
}

void Dict::set(const Value& key, Value value) {
  if (2 * entries_.size() >= slots_.size()) {
    slots_.assign(4 * entries_.size() + 4, 0);
    for (std::size_t i = 0; i < entries_.size(); ++i) slots_[slot_of(entries_[i].key)] = i + 1;
  }
  std::size_t& slot = slots_[slot_of(key)];
  if (slot == 0) {
    entries_.push_back({key, {}});
    slot = entries_.size();
  }
  entries_[slot - 1].value = std::move(value);
}

bool equal(const Value& left, const Value& right) {
  Budget::spend();
  if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.is_same(right)) return true;
  if (left.is_string() && right.is_string()) {
    if (left.text().size() == right.text().size()) Budget::spend_on_bytes(left.text().size());
    return left.view() == right.view();
  }
  if (left.type() != right.type() || left.is(Type::generator)) return false;
  if (left.is(Type::dict)) return equal_dicts(left.dict(), right.dict());
  if (!left.has_items()) return left.is(Type::undefined);
  return std::equal(left.items().begin(), left.items().end(), right.items().begin(), right.items().end(), equal);
}

bool less(const Value& left, const Value& right) {
  Budget::spend();
  if (left.is_integral() && right.is_integral()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is_string() && right.is_string()) {
    Budget::spend_on_bytes(std::min(left.text().size(), right.text().size()));
    return left.view() < right.view();
  }
  left.require_defined();
  right.require_defined();
  if (!left.is_indexed() || left.type() != right.type()) {
    fail("cannot order {} and {}", left.type_name(), right.type_name());
  }
  const auto [one, other] =
      std::mismatch(left.items().begin(), left.items().end(), right.items().begin(), right.items().end(), equal);
  return other != right.items().end() && (one == left.items().end() || less(*one, *other));
}

}  // namespace snug::chat::jinja
