#include <nlohmann/json.hpp>

#include "base/error.h"
#include "json/value.h"

namespace snug::json {
namespace {

using Library = nlohmann::ordered_json;

// Takes the library's events.
class Builder {
 public:
  explicit Builder(Limits limits) : limits_(limits) {}

  Value result() { return std::move(result_); }

  bool null() { return add(nullptr); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(std::int64_t number) { return add(number); }
  bool number_unsigned(std::uint64_t number) {
    return std::in_range<std::int64_t>(number) ? add(number) : add(static_cast<double>(number));
  }
  bool number_float(double number, const std::string& /*spelling*/) { return add(number); }
  bool string(std::string& text) { return add(std::move(text)); }
  static bool binary(Library::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Object()); }
  bool start_array(std::size_t /*size*/) { return open(Array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    open_.back().first = std::move(name);
    return true;
  }

  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Library::exception& error) {
    // The library starts with its own code for the error, and ends with all of the text that it last read.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    fail(Failure::usage, "invalid JSON: {:.200}", cause.substr(0, cause.find("; last read")));
  }

 private:
  bool add(Value value) {
    if (++values_ > limits_.values) fail(Failure::usage, "the JSON has more than {} values", limits_.values);
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (auto& [key, parent] = open_.back(); auto* object = std::get_if<Object>(&parent.variant())) {
      object->append(std::move(key), std::move(value));
    } else {
      std::get<Array>(parent.variant()).push_back(std::move(value));
    }
    return true;
  }

  bool open(Value container) {
    if (open_.size() == limits_.depth) fail(Failure::usage, "the JSON is nested more than {} deep", limits_.depth);
    open_.emplace_back("", std::move(container));
    return true;
  }

  bool close() {
    Value container = std::move(open_.back().second);
    open_.pop_back();
    return add(std::move(container));
  }

  Limits limits_;
  std::size_t values_ = 0;
  std::vector<Member> open_;  // each with the key of its next member
  Value result_;
};

template <typename Scalar>
void write(const Scalar& scalar, std::string& out) {
  out += Library(scalar).dump(-1, ' ', false, Library::error_handler_t::replace);
}

void write(const Value& value, std::string& out);

void write(const Member& member, std::string& out) {
  write(member.first, out);
  write(member.second, out += ':');
}

// The library's own tree would be a second copy of a large document.
template <typename Items>
void write_between(char open, const Items& items, char close, std::string& out) {
  out += open;
  for (const auto& item : items) {
    if (&item != &*items.begin()) out += ',';
    write(item, out);
  }
  out += close;
}

void write(const Array& array, std::string& out) { write_between('[', array, ']', out); }
void write(const Object& object, std::string& out) { write_between('{', object, '}', out); }

void write(const Value& value, std::string& out) {
  std::visit([&](const auto& alternative) { write(alternative, out); }, value.variant());
}

}  // namespace

Value parse(std::string_view text, Limits limits) {
  Builder builder(limits);
  Library::sax_parse(text, &builder);
  return builder.result();
}

std::string dump(const Value& value) {
  std::string out;
  write(value, out);
  return out;
}

}  // namespace snug::json
