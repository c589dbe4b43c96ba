#include "engine/constraints.h"

#include <algorithm>

#include "base/error.h"
#include "gguf/parser.h"
#include "grammar/matcher.h"
#include "os/memory.h"
#include "plan/needs.h"

namespace snug::engine {

struct Constraint {
  grammar::Grammar grammar;
  std::uint64_t serial = 0;
  memory::Reservation reservation;
};

namespace {

// For a moment, beside what stays.
constexpr Bytes header_copies = 3;  // as read, as a vocabulary, and sorted
constexpr Bytes bytes_per_gbnf_byte = 8;

// One sequence's place in its grammar.
class GrammarFollower final : public Filter {
 public:
  GrammarFollower(const grammar::Lexicon& lexicon, grammar::Workspace& workspace) : matcher_(lexicon, workspace) {}

  void follow(const Constraint& constraint, std::span<const Token> answer, std::span<const Token> end_tokens) {
    end_tokens_ = end_tokens;
    if (std::exchange(serial_, 0) != constraint.serial || answer.size() < accepted_) {
      matcher_.start(constraint.grammar);
      accepted_ = 0;
    }
    for (; accepted_ < answer.size(); ++accepted_) matcher_.accept(answer[accepted_]);
    serial_ = constraint.serial;
  }

  bool may_end() const override { return matcher_.may_end(); }

  bool allows(Token token) override {
    return std::ranges::find(end_tokens_, token) == end_tokens_.end() ? matcher_.allows(token) : ends_by(token);
  }

  bool list(std::span<std::uint64_t> mask, bool only_if_few) override {
    if (!matcher_.list(mask, only_if_few)) return false;
    for (const Token token : end_tokens_) {
      if (token < 0 || static_cast<std::size_t>(token) / 64 >= mask.size()) continue;
      const std::uint64_t bit = std::uint64_t{1} << (token % 64);
      mask[token / 64] = ends_by(token) ? mask[token / 64] | bit : mask[token / 64] & ~bit;
    }
    return true;
  }

 private:
  // A grammar may also spell out its end, as `<|im_end|>`.
  bool ends_by(Token token) { return matcher_.may_end() || matcher_.names(token); }

  grammar::Matcher matcher_;
  std::uint64_t serial_ = 0;
  std::size_t accepted_ = 0;
  std::span<const Token> end_tokens_;
};

}  // namespace

struct Constraints::Tables {
  Tables(grammar::Lexicon tokens, int sequences, memory::Reservation all)
      : reservation(std::move(all)), grammars(plan::grammar_bytes(sequences)), lexicon(std::move(tokens)) {
    followers.reserve(sequences);
    for (int i = 0; i < sequences; ++i) followers.emplace_back(lexicon, workspace);
  }

  memory::Reservation reservation;
  memory::Ledger grammars;  // a part of that, so that waiting requests cannot take the KV cache's room
  grammar::Lexicon lexicon;
  grammar::Workspace workspace;
  std::vector<GrammarFollower> followers;
  std::uint64_t compiled = 0;
};

Constraints::Constraints(const graph::Graph& model, const os::InputFile& file, int sequences, memory::Ledger& ledger)
    : model_(&model), file_(&file), sequences_(sequences), ledger_(&ledger) {}

Constraints::~Constraints() = default;

void Constraints::load() {
  grammar::Lexicon lexicon = [&] {
    // Its pages stay untouched: it stands for the heap, and has the ledger ask the machine for the room.
    const memory::Buffer room = ledger_->allocate(memory::Tag::scratch, header_copies * model_->header_bytes);
    return grammar::Lexicon(text::Vocabulary(gguf::parse_header(*file_, file_->size()).metadata));
  }();
  os::trim_heap();
  memory::Reservation all = ledger_->reserve(memory::Tag::scratch, lexicon.size() + plan::matching_bytes(sequences_));
  tables_ = std::make_unique<Tables>(std::move(lexicon), sequences_, std::move(all));
}

std::shared_ptr<const Constraint> Constraints::compile(std::string_view gbnf) {
  if (!tables_) load();
  const memory::Reservation parsing =
      ledger_->reserve(memory::Tag::scratch, bytes_per_gbnf_byte * std::min(gbnf.size(), grammar::max_gbnf_bytes));
  grammar::Grammar grammar = grammar::parse(gbnf, tables_->lexicon.names());
  const Bytes size = grammar.size();
  if (size > tables_->grammars.unused()) {
    fail(Failure::memory, "no room for a grammar of {}: those of other requests hold {} of {}", format_bytes(size),
         format_bytes(tables_->grammars.used()), format_bytes(plan::grammar_bytes(sequences_)));
  }
  return std::make_shared<const Constraint>(
      Constraint{std::move(grammar), ++tables_->compiled, tables_->grammars.reserve(memory::Tag::requests, size)});
}

Filter& Constraints::after(int sequence, const Constraint& constraint, std::span<const Token> answer,
                           std::span<const Token> end_tokens) {
  GrammarFollower& follower = tables_->followers[sequence];
  follower.follow(constraint, answer, end_tokens);
  return follower;
}

}  // namespace snug::engine
