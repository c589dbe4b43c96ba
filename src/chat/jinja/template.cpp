#include "chat/jinja/template.h"

#include "base/error.h"
#include "chat/jinja/interpreter.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::jinja {
namespace {

constexpr std::size_t max_message_bytes = 600;
constexpr std::size_t bytes_per_value = 64;

std::size_t weight(const Value& value);

std::size_t weight(const Dict& dict) {
  std::size_t bytes = 0;
  for (const auto& [key, value] : dict.entries()) bytes += weight(key) + weight(value);
  return bytes;
}

std::size_t weight(const Value& value) {
  std::size_t bytes = bytes_per_value;
  if (value.is_string()) bytes += value.text().size();
  if (value.is(Type::dict)) bytes += weight(value.dict());
  if (value.has_items()) {
    for (const Value& item : value.items()) bytes += weight(item);
  }
  return bytes;
}

}  // namespace

std::string one_plain_line(std::string_view message) {
  std::string result;
  for (std::size_t offset = 0; offset < message.size();) {
    if (offset >= max_message_bytes) return result + "...";
    const Character next = character_at(message, offset);
    result += is_printable(next.code) ? message.substr(offset, next.size) : " ";
    offset += next.size;
  }
  return result;
}

Template::Template(std::string_view source) {
  int line = 1;
  try {
    root_ = parse(source, line);
  } catch (const Error& error) {
    fail("the chat template cannot be read, at line {}: {}", line, one_plain_line(error.what()));
  }
}

Text Template::render(const Dict& context, std::chrono::system_clock::time_point now) const {
  return render(context, now, Limits::for_input(weight(context)));
}

Text Template::render(const Dict& context, std::chrono::system_clock::time_point now, const Limits& limits) const {
  int line = 1;
  try {
    const Budget budget(limits);
    return Interpreter(context, now, limits.output_bytes, line).run(root_);
  } catch (const Error& error) {
    fail("the chat template stopped at line {}: {}", line, one_plain_line(error.what()));
  }
}

}  // namespace snug::chat::jinja
