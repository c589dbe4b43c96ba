#include "store/name.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

struct Rule {
  std::string_view marks;  // allowed besides word characters, but not first
  std::size_t max_size;
};

constexpr Rule host_rule = {"-.:", 255};
constexpr Rule space_rule = {"-", max_name_part};
constexpr Rule model_rule = {"-.", max_name_part};  // and a tag's
constexpr Rule hub_rule = {"-.", 96};

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

bool allows(const Rule& rule, char c) { return is_word_character(c) || rule.marks.find(c) != std::string_view::npos; }

bool obeys(std::string_view part, const Rule& rule) {
  return !part.empty() && part.size() <= rule.max_size && is_word_character(part.front()) &&
         std::ranges::all_of(part, [&](char c) { return allows(rule, c); });
}

std::string fitted(std::string_view part, const Rule& rule) {
  if (obeys(part, rule)) return std::string(part);
  const std::string hash = fmt::format("-{:.8}", sha256_hex(lower_case(part)));
  std::string start(part.substr(0, rule.max_size - hash.size()));
  std::ranges::replace_if(
      start, [&](char c) { return !allows(rule, c); }, '_');
  if (start.empty()) start.push_back('_');
  if (!is_word_character(start.front())) start.front() = '_';
  return start + hash;
}

// Removes and returns what precedes the first of `marks`, which stays.
std::string_view take_until(std::string_view& text, std::string_view marks) {
  const std::string_view taken = text.substr(0, text.find_first_of(marks));
  text.remove_prefix(taken.size());
  return taken;
}

bool take(std::string_view& text, std::string_view prefix) {
  if (lower_case(text.substr(0, prefix.size())) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_scheme(std::string_view& text) { return take(text, "https://") || take(text, "http://"); }

}  // namespace

std::string Name::text() const {
  const Name defaults;
  std::string result = tag == defaults.tag ? model : model + ":" + tag;
  if (host != defaults.host || space != defaults.space) result.insert(0, space + "/");
  if (host != defaults.host) result.insert(0, host + "/");
  return result;
}

std::string Name::tagged() const { return tag == Name().tag ? text() + ":" + tag : text(); }

std::optional<Name> parse_name(std::string_view text) {
  text = trimmed(text);
  take_scheme(text);
  std::vector<std::string_view> parts = {take_until(text, "/")};
  while (parts.size() < 3 && take(text, "/")) parts.push_back(take_until(text, "/"));

  Name name;
  if (parts.size() == 3) name.host = parts.front();
  if (parts.size() >= 2) name.space = parts[parts.size() - 2];
  name.model = take_until(parts.back(), ":");
  if (take(parts.back(), ":")) name.tag = parts.back();
  if (text.empty() && obeys(name.host, host_rule) && obeys(name.space, space_rule) && obeys(name.model, model_rule) &&
      obeys(name.tag, model_rule)) {
    return name;
  }
  return std::nullopt;
}

std::optional<HubName> parse_hub_name(std::string_view text) {
  std::string_view rest = trimmed(text);
  take_scheme(rest);
  take(rest, "www.");
  if (!take(rest, "hf.co/") && !take(rest, "huggingface.co/")) return std::nullopt;
  rest = take_until(rest, "?#");
  if (rest.ends_with('/')) rest.remove_suffix(1);

  HubName name;
  name.owner = take_until(rest, "/");
  take(rest, "/");
  name.repository = take_until(rest, "/:");
  take(rest, "/tree/main");
  const bool tagged = take(rest, ":") || take(rest, "/blob/main/") || take(rest, "/resolve/main/");
  if (!obeys(name.owner, hub_rule) || !obeys(name.repository, hub_rule) || tagged == rest.empty()) {
    fail(Failure::usage,
         "'{}' is not of the form hf.co/OWNER/REPO[:QUANT], with up to {} characters in OWNER and in REPO",
         printable(text), hub_rule.max_size);
  }
  if (lower_case(rest) != "latest") name.tag = rest;
  return name;
}

Name stored_name(const HubName& name) {
  return {"hf.co", fitted(name.owner, space_rule), fitted(name.repository, model_rule),
          name.tag.empty() ? "latest" : fitted(name.tag, model_rule)};
}

Name stored_name_of_folder(std::string_view absolute_path, std::string_view quant) {
  return {"local", sha256_hex(absolute_path).substr(0, 12),
          fitted(absolute_path.substr(absolute_path.find_last_of("/\\") + 1), model_rule),
          quant.empty() ? "latest" : fitted(quant, model_rule)};
}

}  // namespace snug::store
