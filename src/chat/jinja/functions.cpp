// The global functions.
#include <ctime>

#include "base/error.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/printing.h"

namespace snug::chat::jinja {
namespace {

Value range(const Value& /*now*/, const Call& call) {
  const bool stop_only = call.find(1) == nullptr;
  std::int64_t next = stop_only ? 0 : call[0].as_integer();
  const std::int64_t stop = call[stop_only ? 0 : 1].as_integer();
  const std::int64_t step = call.integer(2, 1);
  if (step == 0) fail("a range's step is zero");
  const bool trusted = call[0].trusted() && call.get(1).trusted() && call.get(2).trusted();
  List items;
  while (step > 0 ? next < stop : next > stop) {
    if (std::ssize(items) == max_range) fail("a range has more than {} items", max_range);
    items.push_back(Value::integer(next, trusted));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return {std::move(items), Type::range};
}

Value dict(const Value& /*now*/, const Call& call) {
  const auto& [positional, named] = call.arguments();
  if (positional.size() > 1) fail("a dict or namespace takes one argument by position at most");
  Dict result;
  for (const Value& source : positional) {
    const Value pairs = source.is(Type::dict) ? Value(pairs_of(source.dict())) : source.iterate();
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) fail("a dict is made from pairs");
      result.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : named.entries()) result.set(key, value);
  return {std::move(result)};
}

Value raise_exception(const Value& /*now*/, const Call& call) { fail("it says: {}", to_string(call[0]).view()); }

Value strftime_now(const Value& now, const Call& call) {
  std::array<char, 1024> buffer{};
  const auto seconds = static_cast<std::time_t>(now.as_integer());
  std::tm local{};
  if (localtime_r(&seconds, &local) == nullptr) fail("the clock gives no valid time");
  // The first character tells an empty result from a failure.
  const std::string format = " " + std::string(call[0].view().substr(0, buffer.size()));
  Budget::spend(buffer.size());
  const std::size_t size = std::strftime(buffer.data(), buffer.size(), format.c_str(), &local);
  if (size == 0 || format.size() > buffer.size()) fail("a time's format gives more than {} bytes", buffer.size() - 2);
  return Value::string({buffer.data() + 1, size - 1}, call[0].trusted());
}

constexpr Builtin table_of_functions[] = {
    {"range", {"start", "stop", "step"}, range},
    {"dict", {"*"}, dict},
    {"namespace", {"*"}, dict},  // the interpreter makes it one
    {"raise_exception", {"message"}, raise_exception},
    {"strftime_now", {"format"}, strftime_now},
};

}  // namespace

std::span<const Builtin> functions() { return table_of_functions; }

}  // namespace snug::chat::jinja
