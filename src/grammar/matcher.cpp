#include "grammar/matcher.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

// Above the digits and the white space of common vocabularies.
constexpr std::size_t few_tokens = 4096;

static_assert(text::max_token_bytes <= Automaton::max_depth);

}  // namespace

Lexicon::Lexicon(const text::Vocabulary& vocabulary) : entries_(vocabulary.size()), ranks_(vocabulary.size()) {
  std::size_t total = 0;
  for (Token token = 0; token < count(); ++token) {
    entries_[token].token = token;
    total += vocabulary.bytes(token).size();
  }
  std::ranges::sort(entries_, {},
                    [&](const Entry& entry) { return std::pair(vocabulary.bytes(entry.token), entry.token); });
  bytes_.reserve(total);
  std::string_view before;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    const std::string_view own = vocabulary.bytes(entry.token);
    const text::Kind kind = vocabulary.kind(entry.token);
    entry.offset = bytes_.size();
    entry.size = own.size();
    entry.shared = std::ranges::mismatch(own, before).in1 - own.begin();
    entry.shown = kind != text::Kind::control && kind != text::Kind::unused && !own.empty() ? 1 : 0;
    ranks_[entry.token] = i;
    bytes_ += before = own;
  }
  for (std::size_t i = entries_.size(); i-- > 0;) {
    std::size_t next = i + 1;
    while (next < entries_.size() && entries_[next].shared >= entries_[i].shared) next = entries_[next].next_branch;
    entries_[i].next_branch = next;
  }
}

std::string_view Lexicon::text(Token token) const {
  if (token >= count()) return {};
  const Entry& entry = entries_[ranks_[token]];
  return entry.shown != 0 ? bytes(entry) : std::string_view();
}

TokenNames Lexicon::names() const {
  return {count(), [this](std::string_view spelling) {
            const auto bytes_of = [this](const Entry& entry) { return bytes(entry); };
            const auto same = std::ranges::equal_range(entries_, spelling, {}, bytes_of);
            return same.empty() ? std::nullopt : std::optional(same.back().token);
          }};
}

Bytes Lexicon::size() const { return bytes_.size() + entries_.size() * (sizeof(Entry) + sizeof(std::uint32_t)); }

Matcher::Matcher(const Lexicon& lexicon, Workspace& workspace) : lexicon_(&lexicon), automaton_(workspace) {
  joined_.reserve(text::max_token_bytes + 3);
}

void Matcher::start(const Grammar& grammar) {
  has_token_terminals_ = !grammar.token_sets.empty();
  unfinished_.clear();
  automaton_.start(grammar);
}

bool Matcher::reads(std::string_view bytes) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (!automaton_.step(i, bytes[i])) return false;
  }
  return !bytes.empty();
}

// Leaves in `joined_` the start of a character that the bytes end with.
bool Matcher::stays_valid(std::string_view bytes) {
  joined_.assign(unfinished_).append(bytes);
  joined_.erase(0, text::valid_prefix_size(joined_));
  return joined_.empty() || (!bytes.empty() && text::is_partial_character(joined_));
}

bool Matcher::allows(Token token) {
  const std::string_view bytes = lexicon_->text(token);
  if (!has_token_terminals_) return reads(bytes);
  return (reads(bytes) || automaton_.names(token, !bytes.empty())) && stays_valid(bytes);
}

bool Matcher::list(std::span<std::uint64_t> mask, bool only_if_few) {
  if (only_if_few && automaton_.marked()) return false;
  const auto set = [&](Token token) {
    if (static_cast<std::size_t>(token) / 64 < mask.size()) mask[token / 64] |= std::uint64_t{1} << (token % 64);
  };
  std::ranges::fill(mask, 0);
  if (automaton_.expects_tokens() || !unfinished_.empty()) {
    for (Token token = 0; !only_if_few && token < lexicon_->count(); ++token) {
      if (allows(token)) set(token);
    }
    return !only_if_few;
  }
  const std::vector<Lexicon::Entry>& entries = lexicon_->entries_;
  std::size_t found = 0;
  for (std::size_t i = 0; i < entries.size();) {
    const Lexicon::Entry& entry = entries[i++];
    const std::string_view bytes = lexicon_->bytes(entry);
    std::size_t depth = entry.shared;
    while (depth < bytes.size() && automaton_.step(depth, bytes[depth])) ++depth;
    if (depth < bytes.size()) {
      while (i < entries.size() && entries[i].shared > depth) i = entries[i].next_branch;
    } else if (entry.shown != 0 && (!has_token_terminals_ || stays_valid(bytes))) {
      set(entry.token);
      if (only_if_few && ++found > few_tokens) {
        automaton_.mark();
        return false;
      }
    }
  }
  return true;
}

void Matcher::accept(Token token) {
  automaton_.renew_patience();
  const std::string_view bytes = lexicon_->text(token);
  const bool read = reads(bytes);
  const bool named = automaton_.names(token, !bytes.empty());
  if ((!read && !named) || (has_token_terminals_ && !stays_valid(bytes))) {
    fail(Failure::usage, "the answer so far does not follow its grammar");
  }
  if (has_token_terminals_) unfinished_ = joined_;
  automaton_.advance(read ? bytes.size() : 0, named ? std::optional(token) : std::nullopt, !bytes.empty());
}

}  // namespace snug::grammar
