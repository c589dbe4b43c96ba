#include "text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/unicode.h"

namespace snug::text {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* object, void (*destroy)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, destroy};
}

[[noreturn]] void fail_with(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  fail("cannot split the text into words: {}", reinterpret_cast<const char*>(message.data()));
}

Owned<pcre2_code> compile(std::string_view published) {
  // Hugging Face's engine, Oniguruma, takes \s for Unicode's White_Space. PCRE2's also matches U+180E.
  const std::string pattern =
      replaced(replaced(published, R"(\s)", R"(\p{White_Space})"), R"(\S)", R"(\P{White_Space})");
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) fail_with(error);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, PCRE2 interprets the pattern
  return own(code, pcre2_code_free);
}

}  // namespace

struct Splitter::State {
  std::vector<Owned<pcre2_code>> stages;
  Owned<pcre2_match_context> context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);

  void split(std::string_view text, std::size_t stage, pcre2_match_data* match, const Sink& sink) const {
    if (text.empty()) return;
    if (stage == stages.size()) return sink(text);
    while (!text.empty()) {
      const int status = pcre2_match(stages[stage].get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                     PCRE2_NO_UTF_CHECK, match, context.get());
      if (status == PCRE2_ERROR_NOMATCH) return split(text, stage + 1, match, sink);
      if (status < 0) fail_with(status);
      const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match);
      const std::size_t begin = bounds[0];
      const std::size_t end = bounds[1];
      SNUG_ASSERT(begin < end);
      split(text.substr(0, begin), stage + 1, match, sink);
      split(text.substr(begin, end - begin), stage + 1, match, sink);
      text.remove_prefix(end);
    }
  }
};

Splitter::Splitter(std::span<const std::string_view> patterns) : state_(std::make_unique<State>()) {
  for (const std::string_view pattern : patterns) {
    if (!pattern.empty()) state_->stages.push_back(compile(pattern));
  }
  // The patterns take linear time, but one long run of spaces would pass the default limit on steps.
  pcre2_set_match_limit(state_->context.get(), std::numeric_limits<std::uint32_t>::max());
}

Splitter::~Splitter() = default;

void Splitter::split(std::string_view text, const Sink& sink) const {
  const auto match = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  state_->split(text, 0, match.get(), sink);
}

}  // namespace snug::text
