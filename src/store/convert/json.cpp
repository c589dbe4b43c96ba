#include "store/convert/json.h"

#include <bit>
#include <deque>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "gguf/quote.h"
#include "store/convert/limits.h"

namespace snug::store::convert {
namespace {

enum class Kind : std::uint8_t { null, boolean, integer, real, text, array, object };

// Nodes lie in the order of the text, and an object's member is two: its key and its value.
struct Node {
  Kind kind = Kind::null;
  std::uint32_t size = 0;   // of a text; for a container, the nodes within it
  std::uint64_t value = 0;  // a number's bits, or where a text starts
};

}  // namespace

struct Json::Document {
  std::string file;
  std::deque<Node> nodes = {Node{}};  // the first stands for all that is missing
  std::string texts;

  std::string_view text(const Node& node) const { return std::string_view(texts).substr(node.value, node.size); }

  template <typename Visit>
  void for_each_child(std::uint32_t parent, Visit visit) const {
    const bool has_keys = nodes[parent].kind == Kind::object;
    for (std::uint32_t i = parent + 1; i <= parent + nodes[parent].size; ++i) {
      const Node* key = has_keys ? &nodes[i++] : nullptr;
      visit(key, i);
      if (nodes[i].kind >= Kind::array) i += nodes[i].size;
    }
  }
};

namespace {

class Builder : public nlohmann::json::json_sax_t {
 public:
  explicit Builder(Json::Document& document) : document_(document) {}

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add({Kind::boolean, 0, value ? 1U : 0U}); }
  bool number_integer(number_integer_t value) override { return number_unsigned(static_cast<std::uint64_t>(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add({Kind::integer, 0, value}); }
  bool number_float(number_float_t value, const string_t& /*text*/) override {
    return add({Kind::real, 0, std::bit_cast<std::uint64_t>(value)});
  }
  bool string(string_t& value) override {
    add({Kind::text, static_cast<std::uint32_t>(value.size()), document_.texts.size()});
    document_.texts += value;
    return true;
  }
  bool key(string_t& value) override { return string(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Kind::array); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    document_.nodes[open_.back()].size = static_cast<std::uint32_t>(document_.nodes.size() - open_.back() - 1);
    open_.pop_back();
    return true;
  }
  bool parse_error(std::size_t at, const std::string& token, const nlohmann::json::exception& /*error*/) override {
    fail("{} is not valid JSON at byte {}, near {}", document_.file, at, gguf::quote(token));
  }

 private:
  bool add(Node node) {
    if (document_.nodes.size() > max_json_values) fail("{} has more than {} values", document_.file, max_json_values);
    document_.nodes.push_back(node);
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() == max_json_depth) fail("{} is nested more than {} deep", document_.file, max_json_depth);
    open_.push_back(document_.nodes.size());
    return add({kind});
  }

  Json::Document& document_;
  std::vector<std::size_t> open_;
};

Node node_of(const std::shared_ptr<const Json::Document>& document, std::uint32_t index) {
  return document ? document->nodes[index] : Node{};
}

}  // namespace

Json Json::parse(std::string_view text, std::string file, Root root) {
  auto document = std::make_shared<Document>();
  document->file = std::move(file);
  Builder builder(*document);
  nlohmann::json::sax_parse(text, &builder);
  if (document->nodes[1].kind != (root == Root::object ? Kind::object : Kind::array)) {
    fail("{} should hold a JSON {}", document->file, root == Root::object ? "object" : "array");
  }
  Json whole;
  whole.document_ = std::move(document);
  whole.node_ = 1;
  return whole;
}

Json::operator bool() const { return node_of(document_, node_).kind != Kind::null; }
bool Json::is_text() const { return node_of(document_, node_).kind == Kind::text; }
bool Json::is_array() const { return node_of(document_, node_).kind == Kind::array; }

Json Json::operator[](std::string_view key) const {
  Json member = *this;
  member.key_ = key;
  member.node_ = 0;
  if (!*this) return member;
  if (node_of(document_, node_).kind != Kind::object) reject("should be an object");
  document_->for_each_child(node_, [&](const Node* name, std::uint32_t child) {
    if (document_->text(*name) == key) member.node_ = child;
  });
  return member;
}

std::vector<Json> Json::children() const {
  std::vector<Json> result;
  if (!*this) return result;
  if (node_of(document_, node_).kind < Kind::array) reject("should be an array or an object");
  document_->for_each_child(node_, [&](const Node* name, std::uint32_t child) {
    result.push_back(*this);
    result.back().node_ = child;
    if (name != nullptr) result.back().key_ = document_->text(*name);
  });
  return result;
}

std::string_view Json::text() const {
  if (!is_text()) reject("should be a string");
  return document_->text(document_->nodes[node_]);
}

bool Json::boolean_or(bool fallback) const {
  const Node node = node_of(document_, node_);
  if (node.kind != Kind::boolean && node.kind != Kind::null) reject("should be true or false");
  return node.kind == Kind::boolean ? node.value != 0 : fallback;
}

std::int64_t Json::integer(std::int64_t least, std::int64_t most) const {
  const Node node = node_of(document_, node_);
  const auto value = static_cast<std::int64_t>(node.value);
  if (node.kind == Kind::integer && value >= least && value <= most) return value;
  // Some configurations write a length as 4096.0.
  const auto real = std::bit_cast<double>(node.value);
  if (node.kind != Kind::real || real != std::floor(real) || real < static_cast<double>(least) ||
      real > static_cast<double>(most)) {
    reject(fmt::format("should be a whole number from {} to {}", least, most));
  }
  return static_cast<std::int64_t>(real);
}

double Json::number() const {
  const Node node = node_of(document_, node_);
  if (node.kind == Kind::real) return std::bit_cast<double>(node.value);
  if (node.kind != Kind::integer) reject("should be a number");
  return static_cast<double>(static_cast<std::int64_t>(node.value));
}

double Json::positive() const {
  const Kind kind = node_of(document_, node_).kind;
  const double value = kind == Kind::real || kind == Kind::integer ? number() : 0;
  if (value < 1e-30 || value > 1e30) reject("should be a positive number");
  return value;
}

void Json::reject(std::string_view problem) const {
  fail("{}: {} {}", document_ ? document_->file : "the repository", gguf::quote(key_), *this ? problem : "is missing");
}

}  // namespace snug::store::convert
