#include "chat/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::jinja {
namespace {

// `escape` gives what to write for a character, or nothing to keep it.
template <typename Escape>
void write_escaped(Text& out, const Text& text, Escape escape) {
  std::size_t copied = 0;
  for (std::size_t offset = 0, end = 0; offset < text.size(); offset = end) {
    const Character next = character_at(text.view(), offset);
    end += next.size;
    const std::string escaped = escape(next.code);
    if (escaped.empty()) continue;
    out.append(text, copied, offset);
    out.append(escaped, text.trusted(offset, end));
    copied = end;
  }
  out.append(text, copied, text.size());
}

std::string common_escape(std::uint32_t code, char quote) {
  if (code == '\\' || code == static_cast<std::uint32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

std::string python_escape(std::uint32_t code, char quote) {
  if (std::string escaped = common_escape(code, quote); !escaped.empty() || is_printable(code)) return escaped;
  if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(std::uint32_t code, bool ensure_ascii) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  std::string escaped = common_escape(code, '"');
  if (!escaped.empty() || (code >= ' ' && (code <= '~' || !ensure_ascii))) return escaped;
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
}

std::string html_escape(std::uint32_t code) {
  if (code == '&') return "&amp;";
  if (code == '<') return "&lt;";
  if (code == '>') return "&gt;";
  return code == '"' || code == '\'' ? fmt::format("&#{};", code) : "";
}

std::string number(const Value& value) {
  if (value.is(Type::integer)) return std::to_string(value.as_integer());
  if (std::isnan(value.as_real())) return "nan";
  const std::string digits = fmt::format("{}", value.as_real());
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

void write_python_string(Text& out, const Text& text) {
  const bool doubled = text.view().find('\'') != std::string::npos && text.view().find('"') == std::string::npos;
  const std::string_view quote = doubled ? "\"" : "'";
  out.append(quote);
  write_escaped(out, text, [&](char32_t code) { return python_escape(code, quote[0]); });
  out.append(quote);
}

void write_repr(Text& out, const Value& value) {
  if (value.is_string()) {
    write_python_string(out, value.text());
  } else if (value.is(Type::boolean)) {
    out.append(value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(number(value), value.trusted());
  } else if (value.is(Type::none) || value.is(Type::undefined)) {
    out.append(value.is(Type::none) ? "None" : "Undefined");
  } else if (value.is(Type::dict)) {
    out.append("{");
    for (const auto& entry : value.dict().entries()) {
      if (&entry != value.dict().entries().data()) out.append(", ");
      write_repr(out, entry.key);
      out.append(": ");
      write_repr(out, entry.value);
    }
    out.append("}");
  } else if (value.is(Type::list) || value.is(Type::tuple)) {
    out.append(value.is(Type::list) ? "[" : "(");
    for (const Value& item : value.items()) {
      if (&item != value.items().data()) out.append(", ");
      write_repr(out, item);
    }
    if (value.is(Type::tuple) && value.length() == 1) out.append(",");
    out.append(value.is(Type::list) ? "]" : ")");
  } else {
    out.append(fmt::format("<{}>", value.type_name()));
  }
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(&out), style_(&style) {}

  void write(const Value& value) {
    if (value.is(Type::dict)) {
      write_object(value.dict());
    } else if (value.is(Type::list) || value.is(Type::tuple)) {
      write_members("[", value.items(), "]", [&](const Value& item) { write(item); });
    } else if (value.is_string()) {
      write_string(value.text());
    } else {
      out_->append(scalar(value));
    }
  }

 private:
  static Text scalar(const Value& value) {
    if (value.is(Type::none)) return Text("null");
    if (value.is(Type::boolean)) return Text(value.truthy() ? "true" : "false");
    if (!value.is_number()) value.reject("something that JSON can hold");
    if (std::isnan(value.as_real())) return Text("NaN", value.trusted());
    if (std::isinf(value.as_real())) return Text(value.as_real() > 0 ? "Infinity" : "-Infinity", value.trusted());
    return Text(number(value), value.trusted());
  }

  void write_string(const Text& text) {
    out_->append("\"");
    write_escaped(*out_, text, [&](char32_t code) { return json_escape(code, style_->ensure_ascii); });
    out_->append("\"");
  }

  void write_object(const Dict& dict) {
    Vector<const Dict::Entry*> entries;
    for (const auto& entry : dict.entries()) entries.push_back(&entry);
    if (style_->sort_keys)
      std::stable_sort(entries.begin(), entries.end(), [](auto* a, auto* b) { return less(a->key, b->key); });
    write_members("{", entries, "}", [&](const Dict::Entry* entry) {
      write_string(entry->key.is_string() ? entry->key.text() : scalar(entry->key));
      out_->append(style_->key_separator);
      write(entry->value);
    });
  }

  template <typename Members, typename Write>
  void write_members(std::string_view open, const Members& members, std::string_view close, Write write_member) {
    out_->append(open);
    ++level_;
    for (const auto& member : members) {
      if (&member != members.data()) out_->append(style_->item_separator);
      start_line();
      write_member(member);
    }
    --level_;
    if (!members.empty()) start_line();
    out_->append(close);
  }

  void start_line() {
    if (!style_->indent) return;
    out_->append("\n");
    for (int i = 0; i < level_; ++i) out_->append(*style_->indent);
  }

  Text* out_;
  const JsonStyle* style_;
  int level_ = 0;
};

}  // namespace

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  return {value.is(Type::undefined) ? Text() : to_repr(value)};
}

Text to_repr(const Value& value) {
  Text out;
  write_repr(out, value);
  return out;
}

Value to_markup(const Value& value) {
  if (value.is(Type::markup)) return value;
  Text out;
  write_escaped(out, to_string(value).text(), html_escape);
  return {std::move(out), Type::markup};
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(out, style).write(value);
  return out;
}

}  // namespace snug::chat::jinja
