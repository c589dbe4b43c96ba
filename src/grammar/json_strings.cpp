#include "grammar/json_strings.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "grammar/characters.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

constexpr std::string_view quote = R"("\"")";
constexpr int max_groups = 64;  // inside one another
constexpr std::size_t max_pattern_bytes = 64 * KiB;

Characters must_be_escaped() { return {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}; }

// A surrogate comes only in a pair, since readers refuse one that stands alone.
std::string any_character(Builder& builder) {
  return builder.rule("char", R"([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" (([0-9a-cefA-CEF] [0-9a-fA-F] | [dD] [0-7]))"
                              R"( [0-9a-fA-F]{2} | [dD] [89abAB] [0-9a-fA-F]{2} "\\u" [dD] [c-fC-F] [0-9a-fA-F]{2})))");
}

// Each character has one spelling here, the one that JSON's writers choose.
std::string character_in(Builder& builder, const Characters& characters) {
  const Characters plain = without(characters, must_be_escaped());
  std::string escapes;
  for (char c = 0; c <= '\\'; ++c) {
    if (!holds(characters, c) || holds(plain, c)) continue;
    const bool common = std::string_view("\"\\\b\f\n\r\t").find(c) != std::string_view::npos;
    if (!common && !plain.empty()) continue;
    const std::string spelling = json::dump(std::string(1, c));
    escapes += " | " + literal(spelling.substr(1, spelling.size() - 2));
  }
  return escapes.empty() ? class_of(plain) : builder.rule("char", class_of(plain) + escapes);
}

std::uint32_t saturated(std::uint64_t number) { return std::min<std::uint64_t>(number, unbounded); }

// Part of a regular expression.
struct Term {
  std::string text;
  Counts length{1, 1};  // of one occurrence
  Counts times{1, 1};
  bool at_start = false;  // it holds a ^
  bool at_end = false;
};

Counts length_of(std::span<const Term> terms) {
  Counts all{0, 0};
  for (const Term& term : terms) {
    all.least = saturated(all.least + std::uint64_t{term.length.least} * term.times.least);
    all.most = saturated(all.most + std::uint64_t{term.length.most} * term.times.most);
  }
  return all;
}

// Where only one term's length is open, and it counts single characters, the string's length becomes its counts.
void fit(std::vector<Term>& terms, Counts wanted) {
  const auto is_open = [](const Term& term) {
    return term.times.least != term.times.most || term.length.least != term.length.most;
  };
  if (std::ranges::count_if(terms, is_open) != 1) return;
  Term& open = *std::ranges::find_if(terms, is_open);
  if (open.length.least != 1 || open.length.most != 1) return;
  const std::uint32_t fixed = length_of(terms).least - open.times.least;
  if (wanted.most < fixed) return;
  const Counts times{std::max(open.times.least, wanted.least - std::min(wanted.least, fixed)),
                     wanted.most == unbounded ? open.times.most : std::min(open.times.most, wanted.most - fixed)};
  if (times.least <= times.most) open.times = times;
}

struct Unsupported {};

// ECMAScript's syntax, as JSON Schema asks, with Python's names for groups and anchors.
class PatternReader {
 public:
  PatternReader(Builder& builder, std::string_view pattern)
      : builder_(&builder), codes_(decoded(pattern)), rest_(codes_) {}

  Term read(Counts wanted) {
    wanted_ = wanted;
    Term all = read_choice(0);
    require(rest_.empty());
    return all;
  }

 private:
  static void require(bool supported) {
    if (!supported) throw Unsupported{};
  }

  bool take(std::u32string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  char32_t next() {
    require(!rest_.empty());
    return std::exchange(rest_, rest_.substr(1))[0];
  }

  Term read_choice(int depth) {
    require(depth <= max_groups);
    Term all{.text = "(", .length = {unbounded, 0}};
    do {
      std::vector<Term> terms = read_sequence(depth);
      if (all.text.size() > 1) all.text += '|';
      for (const Term& term : terms) {
        all.text += repeated(term.text, term.times) + ' ';
        all.at_start |= term.at_start;
        all.at_end |= term.at_end;
      }
      const Counts length = length_of(terms);
      all.length = {std::min(all.length.least, length.least), std::max(all.length.most, length.most)};
    } while (take(U"|"));
    all.text += ')';
    return all;
  }

  std::vector<Term> read_sequence(int depth) {
    std::vector<Term> terms;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      Term term = read_atom(depth);
      term.times = read_times();
      require(terms.empty() || (!term.at_start && !terms.back().at_end));
      require(term.times.most <= 1 || (!term.at_start && !term.at_end));
      terms.push_back(std::move(term));
    }
    if (terms.empty()) terms.push_back({literal(""), {0, 0}});
    if (depth > 0) return terms;
    // A pattern is searched for, so anything may stand where it has no anchor.
    const auto anything = [&] { return Term{.text = any_character(*builder_), .times = {0, unbounded}}; };
    if (!terms.back().at_end) terms.push_back(anything());
    if (!terms.front().at_start) terms.insert(terms.begin(), anything());
    fit(terms, wanted_);
    return terms;
  }

  Term read_atom(int depth) {
    if (take(U"^") || take(U"\\A")) return {.text = literal(""), .length = {0, 0}, .at_start = true};
    if (take(U"$") || take(U"\\z") || take(U"\\Z")) return {.text = literal(""), .length = {0, 0}, .at_end = true};
    if (take(U"(")) return read_group(depth);
    if (take(U".")) return {character_in(*builder_, all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}))};
    require(rest_[0] != '*' && rest_[0] != '+' && rest_[0] != '?' && !rest_.starts_with(U"\\b"));
    const Characters characters = without(take(U"[") ? read_class() : read_characters(), {});
    require(!characters.empty());
    return {character_in(*builder_, characters)};
  }

  Term read_group(int depth) {
    if (take(U"?<") || take(U"?P<")) {
      require(!take(U"=") && !take(U"!"));
      while (next() != '>') continue;
    } else {
      take(U"?:");
    }
    Term group = read_choice(depth + 1);
    require(take(U")"));
    return group;
  }

  Counts read_times() {
    Counts times{1, 1};
    if (take(U"*")) {
      times = {0, unbounded};
    } else if (take(U"+")) {
      times = {1, unbounded};
    } else if (take(U"?")) {
      times = {0, 1};
    } else if (at_digit(1) && take(U"{")) {
      times.least = read_count();
      times.most = !take(U",") ? times.least : at_digit(0) ? read_count() : unbounded;
      require(take(U"}") && times.least <= times.most);
    } else {
      require(!rest_.starts_with(U"{,"));  // which dialects read differently
      return times;
    }
    take(U"?");  // a lazy match is a match
    return times;
  }

  bool at_digit(std::size_t ahead) const { return rest_.size() > ahead && rest_[ahead] >= '0' && rest_[ahead] <= '9'; }

  std::uint32_t read_count() {
    std::uint32_t count = 0;
    while (at_digit(0)) {
      require(count < max_count / 10);
      count = count * 10 + (next() - '0');
    }
    return count;
  }

  Characters read_class() {
    const auto is_single = [](const Characters& set) { return set.size() == 1 && set[0].first == set[0].last; };
    const bool negated = take(U"^");
    Characters all;
    while (!take(U"]")) {
      require(!rest_.starts_with(U"[:"));
      Characters some = read_characters();
      if (is_single(some) && !rest_.starts_with(U"-]") && take(U"-")) {
        const Characters last = read_characters();
        require(is_single(last) && some[0].first <= last[0].last);
        some[0].last = last[0].last;
      }
      all.insert(all.end(), some.begin(), some.end());
    }
    return negated ? all_but(all) : all;
  }

  static Characters named_class(char32_t name) {
    if (name == 'd') return {{'0', '9'}};
    if (name == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
            {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }

  Characters read_characters() {
    const bool escaped = take(U"\\");
    char32_t code = next();
    if (!escaped) return {{code, code}};
    if (code == 'd' || code == 'w' || code == 's') return named_class(code);
    if (code == 'D' || code == 'W' || code == 'S') return all_but(named_class(code - 'A' + 'a'));
    if (const std::size_t control = std::u32string_view(U"btnvfr").find(code); control != std::string_view::npos) {
      code = '\b' + control;
    } else if (code == 'x' || code == 'u') {
      code = read_hex(code == 'x' ? 2 : 4);
    } else {
      require(code == '_' || !holds(named_class('w'), code));
    }
    return {{code, code}};
  }

  char32_t read_hex(int size) {
    std::string digits;
    for (int i = 0; i < size; ++i) digits += text::to_utf8(next());
    std::uint32_t code = 0;
    const char* end = digits.data() + digits.size();
    require(std::from_chars(digits.data(), end, code, 16).ptr == end);
    return code;
  }

  Builder* builder_;
  std::u32string codes_;
  std::u32string_view rest_;
  Counts wanted_;
};

std::map<std::string_view, std::string> make_formats() {
  const std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = "[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?";
  const std::string span = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string in_uri = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*)";
  const std::string authority = "//" + label + R"((\.)" + label + R"()*(:\d{1,4})?)";
  const auto uuid = [](const std::string& version, const std::string& variant) {
    return "[0-9a-f]{8}-[0-9a-f]{4}-" + version + "[0-9a-f]{3}-" + variant + "[0-9a-f]{3}-[0-9a-f]{12}";
  };
  std::map<std::string_view, std::string> formats = {
      {"date", date},
      {"time", time},
      {"date-time", date + 'T' + time},
      {"duration",
       R"(P((\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D)()" + span + ")?|" + span + R"(|\d{1,4}W))"},
      {"uuid", uuid("[0-9a-f]", "[0-9a-f]")},
      {"uuid4", uuid("4", "[89ab]")},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", "(H:){7}H|(H(:H){0,3})?::(H(:H){0,2})?"},
      {"hostname", label + R"((\.)" + label + "){0,5}"},
      {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@()" + label + R"(\.){1,4}[a-z]{2,12})"},
      {"uri", "[a-z][a-z0-9+.-]{0,15}:(" + authority + "([/?]" + in_uri + R"()?|\w)" + in_uri + ")(#" + in_uri + ")?"},
  };
  formats["ipv6"] = text::replaced(formats["ipv6"], "H", "[0-9a-f]{1,4}");
  for (auto& [name, pattern] : formats) pattern = fmt::format("^({})$", pattern);
  return formats;
}

}  // namespace

std::string repeated(std::string_view term, Counts counts) {
  if (counts.most == unbounded) return fmt::format("{}{{{},}}", term, counts.least);
  return counts.least == 1 && counts.most == 1 ? std::string(term)
                                               : fmt::format("{}{{{},{}}}", term, counts.least, counts.most);
}

std::string any_string(Builder& builder, Counts length) {
  return fmt::format("{0} {1} {0}", quote, repeated(any_character(builder), length));
}

// The string follows a tree of the unwanted ones until it leaves it, by a character that is not escaped.
std::string string_other_than(Builder& builder, std::span<const std::string_view> unwanted) {
  struct Prefix {
    std::map<char32_t, std::size_t> longer;
    bool is_unwanted = false;
    std::string rule;
  };
  std::vector<Prefix> prefixes(1);
  for (const std::string_view text : unwanted) {
    std::size_t at = 0;
    for (const char32_t code : decoded(text)) {
      at = prefixes[at].longer.try_emplace(code, prefixes.size()).first->second;
      if (at == prefixes.size()) prefixes.emplace_back();
      if (at == max_nodes) fail(Failure::usage, "the schema is too large: its properties' names are too long");
    }
    prefixes[at].is_unwanted = true;
  }
  const std::string rest = builder.rule("rest", fmt::format("{}* {}", any_character(builder), quote));
  for (auto prefix = prefixes.rbegin(); prefix != prefixes.rend(); ++prefix) {
    std::string ways = prefix->is_unwanted ? "" : fmt::format("{} | ", quote);
    Characters taken = must_be_escaped();
    for (const auto& [code, longer] : prefix->longer) {
      if (!holds(must_be_escaped(), code))
        ways += fmt::format("{} {} | ", literal(text::to_utf8(code)), prefixes[longer].rule);
      taken.push_back({code, code});
    }
    prefix->rule = builder.rule("key", fmt::format("{}{} {}", ways, class_of(all_but(taken)), rest));
  }
  return fmt::format("{} {}", quote, prefixes[0].rule);
}

std::optional<Matching> string_matching(Builder& builder, std::string_view pattern, Counts length) {
  if (pattern.size() > max_pattern_bytes) {
    fail(Failure::usage, "a pattern of the schema has {} bytes; the limit is {}", pattern.size(), max_pattern_bytes);
  }
  try {
    const Term all = PatternReader(builder, pattern).read(length);
    return Matching{fmt::format("{0} {1} {0}", quote, all.text),
                    all.length.least >= length.least && all.length.most <= length.most};
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

std::optional<std::string_view> pattern_of_format(std::string_view format) {
  static const std::map<std::string_view, std::string> formats = make_formats();
  const auto found = formats.find(format);
  return found == formats.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

}  // namespace snug::grammar
