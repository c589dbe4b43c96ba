#include "chat/output_parser.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "chat/call_ids.h"
#include "chat/call_reader.h"

namespace snug::chat {
namespace {

constexpr std::size_t max_header_bytes = 512;

bool agrees_with(std::string_view text, std::string_view start) {
  return text.starts_with(start) || start.starts_with(text);
}

// Finds where a block of calls ends, which no marker inside an argument may do.
class Block {
 public:
  enum class End { not_yet, no_call, closed, reopened };

  Block(const CallFormat& format, std::string_view opener)
      : format_(format), opener_(opener), brackets_(format.syntax == Syntax::python ? "\"'" : "\"") {}

  End push(char byte) {
    if (first_ == 0 && !is_blank(byte)) {
      if (!may_start_calls(format_, byte)) return End::no_call;
      first_ = byte;
    }
    text_ += byte;
    const bool balanced = brackets_.closed_by(byte) && (byte == '}' || first_ == '[');
    if (in_argument()) return End::not_yet;
    if (take_last(format_.close)) {
      closer_ = format_.close;
      return End::closed;
    }
    if (take_last(format_.open)) return End::reopened;
    const bool unclosed = format_.close.empty() || (!opener_.empty() && opener_ == format_.other_open);
    return balanced && unclosed ? End::closed : End::not_yet;
  }

  std::vector<ToolCall> calls(std::span<const Tool> tools) const {
    return read_calls(format_, format_.syntax == Syntax::harmony ? opener_ + text_ : text_, tools);
  }

  std::string as_text() const { return opener_ + text_ + (format_.syntax == Syntax::harmony ? "" : closer_); }

 private:
  bool in_argument() {
    if (format_.value_close.empty() || first_ == '{') return brackets_.in_string();
    const std::string_view open = trimmed(format_.value_open).empty() ? format_.key_open : trimmed(format_.value_open);
    if (text_.ends_with(in_value_ ? trimmed(format_.value_close) : open)) in_value_ = !in_value_;
    return in_value_;
  }

  bool take_last(std::string_view marker) {
    if (marker.empty() || !text_.ends_with(marker)) return false;
    text_.resize(text_.size() - marker.size());
    return true;
  }

  const CallFormat& format_;
  std::string opener_;
  std::string text_;
  std::string closer_;
  Brackets brackets_;
  char first_ = 0;
  bool in_value_ = false;
};

}  // namespace

// Takes one byte at a time, so that the cuts cannot matter.
class OutputParser::Machine {
 public:
  Machine(Dialect dialect, Opening opening, std::vector<Tool> tools, bool one_call)
      : dialect_(std::move(dialect)), tools_(std::move(tools)), one_call_(one_call) {
    if (!dialect_.calls) tools_.clear();
    if (!dialect_.reasoning || opening == Opening::answer) {
      enter(State::text);
    } else if (opening == Opening::reasoning) {
      enter(State::reasoning);
    } else {
      enter(dialect_.has_channels() ? State::header : State::start);
    }
  }

  bool spells(std::string_view control) const { return dialect_.controls.contains(control); }
  bool has_called() const { return called_; }
  bool complete() const { return called_ && one_call_; }

  Parsed push(std::string_view output) {
    feed(output);
    return std::exchange(out_, {});
  }

  Parsed finish() {
    if (state_ == State::start) leave_start();
    if (state_ == State::block) end_block();
    const bool only_markers = state_ == State::header && held_.starts_with("<|") && !names_a_tool();
    if (!only_markers) write(held_);
    held_.clear();
    if (state_ == State::text && !called_ && (wrote_text_ || !reasoned_)) out_.text += blanks_;
    blanks_.clear();
    return std::exchange(out_, {});
  }

 private:
  enum class State { start, header, reasoning, text, block };

  void enter(State state) {
    state_ = state;
    markers_.clear();
    if (state == State::reasoning) {
      blanks_.clear();
      reasoned_ = true;
      markers_ = {dialect_.reasoning->close};
    } else if (state == State::text && dialect_.has_channels()) {
      markers_ = {harmony::end};
    } else if (state == State::text) {
      if (!tools_.empty()) markers_ = {dialect_.calls->open, dialect_.calls->other_open};
      if (reasoned_)
        markers_.insert(markers_.end(), {dialect_.reasoning->answer_open, dialect_.reasoning->answer_close});
      std::erase(markers_, std::string_view());
    }
  }

  void feed(std::string_view bytes) {
    for (const char byte : bytes) {
      if (complete()) return;
      if (state_ == State::start) {
        feed_start(byte);
      } else if (state_ == State::header) {
        feed_header(byte);
      } else if (state_ == State::block) {
        feed_block(byte);
      } else {
        feed_prose(byte);
      }
    }
  }

  void feed_start(char byte) {
    (held_.empty() && is_blank(byte) ? blanks_ : held_) += byte;
    if (held_ == dialect_.reasoning->open) {
      held_.clear();
      enter(State::reasoning);
    } else if (!dialect_.reasoning->open.starts_with(held_)) {
      leave_start();
    }
  }

  void leave_start() {
    enter(State::text);
    feed(std::exchange(held_, {}));
  }

  bool names_a_tool() const { return held_.find("to=") != std::string::npos; }

  void feed_header(char byte) {
    if (held_.empty() && is_blank(byte)) return;
    held_ += byte;
    if (held_.size() > max_header_bytes || !(agrees_with(held_, "<|") || agrees_with(held_, "to="))) {
      return leave_start();
    }
    if (!held_.ends_with(harmony::body)) return;
    if (wrote_text_) blanks_ = "\n\n";
    if (names_a_tool() && dialect_.calls) {
      start_block(held_);
    } else if (held_.find("analysis") != std::string::npos) {
      enter(State::reasoning);
      if (wrote_reasoning_) blanks_ = "\n\n";
    } else {
      enter(State::text);
    }
    held_.clear();
  }

  void feed_prose(char byte) {
    const bool bare = state_ == State::text && !tools_.empty() && !dialect_.has_channels() &&
                      dialect_.calls->open.empty() && !wrote_text_ && held_.empty();
    if (bare && byte == ';' && called_) return;
    if (bare && (byte == '{' || byte == '[')) {
      start_block("");
      return feed_block(byte);
    }
    held_ += byte;
    const auto may_come = [&](std::string_view marker) { return marker.starts_with(held_); };
    while (!held_.empty() && std::ranges::none_of(markers_, may_come)) {
      write(std::string_view(held_).substr(0, 1));
      held_.erase(0, 1);
    }
    if (std::ranges::count(markers_, held_) > 0) follow(std::exchange(held_, {}));
  }

  void follow(std::string_view marker) {
    if (state_ == State::reasoning || dialect_.has_channels()) {
      blanks_.clear();
      enter(dialect_.has_channels() ? State::header : State::text);
    } else if (!tools_.empty() && (marker == dialect_.calls->open || marker == dialect_.calls->other_open)) {
      start_block(marker);
    }
  }

  void start_block(std::string_view opener) {
    block_.emplace(*dialect_.calls, opener);
    enter(State::block);
  }

  void feed_block(char byte) {
    const Block::End end = block_->push(byte);
    if (end == Block::End::not_yet) return;
    end_block();
    if (end == Block::End::no_call) feed({&byte, 1});
    if (end == Block::End::reopened && !complete()) start_block(dialect_.calls->open);
    if (end == Block::End::closed && dialect_.has_channels()) enter(State::header);
  }

  void end_block() {
    enter(State::text);
    std::vector<ToolCall> calls = block_->calls(tools_);
    if (calls.empty()) write(block_->as_text());
    for (ToolCall& call : calls) {
      if (complete()) break;
      call.id = new_call_id(dialect_.calls->short_ids);
      out_.tool_calls.push_back(std::move(call));
      called_ = true;
    }
    block_.reset();
  }

  // Blanks wait for what follows them: around reasoning and calls they are only layout.
  void write(std::string_view bytes) {
    const bool reasoning = state_ == State::reasoning;
    std::string& out = reasoning ? out_.reasoning : out_.text;
    bool& wrote = reasoning ? wrote_reasoning_ : wrote_text_;
    const bool trims_start = reasoned_ || called_;
    for (const char byte : bytes) {
      if (is_blank(byte) && (reasoning || !tools_.empty() || (trims_start && !wrote))) {
        blanks_ += byte;
        continue;
      }
      if (wrote || !trims_start) out += blanks_;
      blanks_.clear();
      out += byte;
      wrote = true;
    }
  }

  Dialect dialect_;
  std::vector<Tool> tools_;
  bool one_call_;
  State state_ = State::text;
  std::vector<std::string_view> markers_;  // that may come next
  std::string blanks_;
  std::string held_;  // what may be the start of a marker; or a header
  std::optional<Block> block_;
  Parsed out_;
  bool reasoned_ = false;
  bool wrote_reasoning_ = false;
  bool wrote_text_ = false;
  bool called_ = false;
};

OutputParser::OutputParser() : OutputParser({}, Opening::answer, {}) {}

OutputParser::OutputParser(Dialect dialect, Opening opening, std::vector<Tool> tools, bool one_call)
    : machine_(std::make_unique<Machine>(std::move(dialect), opening, std::move(tools), one_call)) {}

OutputParser::OutputParser(OutputParser&&) noexcept = default;
OutputParser& OutputParser::operator=(OutputParser&&) noexcept = default;
OutputParser::~OutputParser() = default;

std::string_view OutputParser::piece(const text::Tokenizer& tokenizer, Token token) const {
  return machine_->spells(tokenizer.spelling(token)) ? tokenizer.spelling(token) : tokenizer.piece(token);
}

Parsed OutputParser::push(std::string_view output) { return machine_->push(output); }
Parsed OutputParser::finish() { return machine_->finish(); }
bool OutputParser::has_called() const { return machine_->has_called(); }
bool OutputParser::complete() const { return machine_->complete(); }

}  // namespace snug::chat
