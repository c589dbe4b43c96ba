#include "cli/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <cwctype>
#include <filesystem>
#include <new>

#include "base/bytes.h"
#include "cli/console.h"
#include "cli/environment.h"
#include "cli/input.h"
#include "os/terminal.h"

namespace snug::cli {
namespace {

constexpr int history_entries = 500;
constexpr Bytes max_saved_entry = 4 * KiB;

// A terminal that is asked to will put these around pasted text, which tells its newlines from the Enter key.
constexpr std::string_view mark_pastes = "\x1b[?2004h";
constexpr std::string_view stop_marking_pastes = "\x1b[?2004l";
constexpr const char* paste_start = "\\e[200~";
constexpr std::wstring_view paste_end = L"\x1b[201~";

using HistoryPointer = std::unique_ptr<History, decltype(&history_end)>;

// Empty when the user has no home.
std::filesystem::path history_path() {
  const std::string_view state = environment_value("XDG_STATE_HOME");
  const std::string_view home = environment_value("HOME");
  if (state.starts_with('/')) return std::filesystem::path(state) / "snug/history";
  if (!home.empty()) return std::filesystem::path(home) / ".local/state/snug/history";
  return {};
}

HistoryPointer load_history(const std::filesystem::path& path) {
  HistoryPointer entries(history_init(), history_end);
  if (!entries) throw std::bad_alloc();
  HistEvent event{};
  history(entries.get(), &event, H_SETSIZE, history_entries);
  history(entries.get(), &event, H_SETUNIQUE, 1);
  history(entries.get(), &event, H_LOAD, path.c_str());
  return entries;
}

// Turns each kind of line ending into one newline, and drops the other control characters but tab.
std::wstring clean_paste(std::wstring_view pasted) {
  std::wstring text;
  for (std::size_t i = 0; i < pasted.size(); ++i) {
    const wchar_t c = pasted[i];
    if (c == L'\r' || c == L'\n') {
      text += L'\n';
      // The terminal's driver may have swapped the two.
      if (pasted.substr(i).starts_with(L"\r\n") || pasted.substr(i).starts_with(L"\n\r")) ++i;
    } else if (c == L'\t' || std::iswcntrl(static_cast<std::wint_t>(c)) == 0) {
      text += c;
    }
  }
  return text;
}

unsigned char insert_paste(EditLine* editor, int /*key*/) {
  std::wstring pasted;
  while (!pasted.ends_with(paste_end)) {
    wchar_t c = 0;
    if (el_wgetc(editor, &c) != 1 || pasted.size() > max_input) return CC_EOF;
    pasted += c;
  }
  pasted.resize(pasted.size() - paste_end.size());
  el_winsertstr(editor, clean_paste(pasted).c_str());
  return CC_REFRESH;
}

}  // namespace

struct LineEditor::State {
  static State& of(EditLine* editor) {
    void* state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  static char* current_prompt(EditLine* editor) { return of(editor).prompt.data(); }

  static unsigned char interrupt(EditLine* editor, int /*key*/) {
    of(editor).interrupted = true;
    el_push(editor, "\n");
    return CC_NORM;
  }

  // Answers alone go to a stdout that is redirected.
  os::Stream screen = os::is_terminal(os::Stream::output) ? os::Stream::output : os::Stream::error;
  std::filesystem::path history_file = history_path();
  HistoryPointer entries{nullptr, history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor{nullptr, el_end};
  std::string prompt;
  bool interrupted = false;
};

LineEditor::LineEditor() : state_(std::make_unique<State>()) {
  // Models read and write UTF-8, whatever the locale says.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  state_->entries = load_history(state_->history_file);
  state_->editor.reset(el_init("snug", stdin, state_->screen == os::Stream::output ? stdout : stderr, stderr));
  EditLine* editor = state_->editor.get();
  if (editor == nullptr) throw std::bad_alloc();
  el_set(editor, EL_CLIENTDATA, state_.get());
  el_set(editor, EL_PROMPT, State::current_prompt);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);
  el_set(editor, EL_HIST, history, state_->entries.get());
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_set(editor, EL_BIND, "\\e[1;5C", "em-next-word", nullptr);
  el_set(editor, EL_BIND, "\\e[1;5D", "ed-prev-word", nullptr);
  el_source(editor, nullptr);

  el_wset(editor, EL_ADDFN, L"snug-paste", L"Insert pasted text", insert_paste);
  el_set(editor, EL_BIND, paste_start, "snug-paste", nullptr);
  el_wset(editor, EL_ADDFN, L"snug-interrupt", L"Drop the line", State::interrupt);
  el_set(editor, EL_BIND, "^C", "snug-interrupt", nullptr);
}

LineEditor::~LineEditor() = default;

Typed LineEditor::read(const std::string& prompt) {
  state_->prompt = prompt;
  state_->interrupted = false;
  os::InterruptCatcher::take();  // one that came too late for the last answer
  const bool marks_pastes = is_capable_terminal(state_->screen);
  EditLine* editor = state_->editor.get();
  el_resize(editor);
  // Before the prompt shows, so that whatever is typed after it is read as keys.
  el_set(editor, EL_PREP_TERM, 1);
  // A signal could come between two reads and be missed. The library restores the terminal after each line.
  os::make_ctrl_c_a_key();
  if (marks_pastes) os::write_stream(state_->screen, mark_pastes);
  int count = 0;
  const char* line = el_gets(editor, &count);
  el_set(editor, EL_PREP_TERM, 0);
  std::fflush(stdout);
  if (marks_pastes) os::write_stream(state_->screen, stop_marking_pastes);

  if (line == nullptr) {
    os::write_stream(state_->screen, "\n");
    return {.key = os::InterruptCatcher::take() ? Key::interrupt : Key::end};
  }
  std::string text = line;
  if (text.ends_with('\n')) text.pop_back();
  return {std::move(text), state_->interrupted ? Key::interrupt : Key::enter};
}

void LineEditor::remember(const std::string& entry) {
  HistEvent event{};
  history(state_->entries.get(), &event, H_ENTER, entry.c_str());
  const std::filesystem::path& path = state_->history_file;
  if (path.empty() || entry.starts_with(' ') || entry.size() > max_saved_entry) return;

  // Read again, since another chat may have added to it. A chat goes on without a history that it cannot write.
  const HistoryPointer saved = load_history(path);
  history(saved.get(), &event, H_ENTER, entry.c_str());
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  history(saved.get(), &event, H_SAVE, path.c_str());
}

}  // namespace snug::cli
