#include "cli/progress_display.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/bytes.h"

namespace snug::cli {
namespace {

using namespace std::chrono_literals;

constexpr int narrowest_bar = 10;
constexpr int widest_bar = 30;

std::string format_duration(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(std::min(seconds, 1e9)));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

// No character takes more columns than bytes, so a length in bytes is a safe width.
std::string shortened(const std::string& text, int bytes) {
  auto end = std::min(text.size(), static_cast<std::size_t>(std::max(bytes, 0)));
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xc0U) == 0x80) --end;
  return text.substr(0, end);
}

std::string one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace(line, '\n', ' ');
  std::ranges::replace(line, '\t', ' ');
  return line;
}

int width(const std::string& text) { return static_cast<int>(text.size()); }

}  // namespace

ProgressMeter::ProgressMeter(Unit unit, bool draws_bar, Time start)
    : unit_(unit), interval_(draws_bar ? 100ms : 5s), due_(start + (draws_bar ? 500ms : 2s)), first_{0, start} {}

bool ProgressMeter::update(std::string_view step, std::uint64_t done, std::uint64_t total, Time now) {
  if (step != step_ || done < latest_.done) {
    step_ = step;
    first_ = latest_ = {done, now};
  }
  if (done != latest_.done) latest_ = {done, now};
  total_ = total == 0 ? 0 : std::max(total, done);
  if (now < due_) return false;
  due_ = now + interval_;
  return true;
}

std::string ProgressMeter::figures() const {
  const std::uint64_t done = latest_.done;
  if (total_ == 0) return done == 0 || unit_ == Unit::tokens ? "" : fmt::format(" {}", format_bytes(done));
  const auto percent = static_cast<int>(100 * static_cast<double>(done) / static_cast<double>(total_));
  if (unit_ == Unit::tokens) return fmt::format(" {:2}% {}/{} tokens", percent, done, total_);
  return fmt::format(" {:2}% {}/{}", percent, format_bytes(done), format_bytes(total_));
}

std::string ProgressMeter::pace() const {
  const double seconds = std::chrono::duration<double>(latest_.time - first_.time).count();
  if (seconds <= 0 || latest_.done >= total_) return "";
  const double rate = static_cast<double>(latest_.done - first_.done) / seconds;
  const std::string left = format_duration(static_cast<double>(total_ - latest_.done) / rate);
  if (unit_ == Unit::tokens) return fmt::format(", {:.1f}/s, {} left", rate, left);
  return fmt::format(", {}/s, {} left", format_bytes(static_cast<Bytes>(std::min(rate, 1e18))), left);
}

std::string ProgressMeter::plain_line() const { return one_line(step_) + figures() + pace(); }

std::string ProgressMeter::bar_line(int columns) const {
  const int room = columns - 1;
  const std::string label = shortened(one_line(step_), room / 3);
  std::string tail = figures() + pace();
  if (room - width(label) - width(tail) - 1 < narrowest_bar) tail = figures();
  const int cells = std::min(room - width(label) - width(tail) - 1, widest_bar);
  if (total_ == 0 || cells < narrowest_bar) return shortened(plain_line(), room);

  const auto filled = static_cast<int>(cells * static_cast<double>(latest_.done) / static_cast<double>(total_));
  std::string line = label + " ";
  for (int cell = 0; cell < cells; ++cell) line += cell < filled ? "█" : "░";
  return line + tail;
}

void ProgressDisplay::update(std::string_view step, std::uint64_t done, std::uint64_t total) {
  const auto now = std::chrono::steady_clock::now();
  if (!meter_) meter_.emplace(unit_, draws_bar_, now);
  if (!meter_->update(step, done, total, now)) return;
  if (draws_bar_) {
    console_.show_status(meter_->bar_line(os::terminal_columns(os::Stream::error)));
  } else {
    console_.note(meter_->plain_line());
  }
}

void ProgressDisplay::finish() {
  meter_.reset();
  console_.clear_status();
}

Progress ProgressDisplay::callback() {
  return [this](std::string_view step, std::uint64_t done, std::uint64_t total) { update(step, done, total); };
}

}  // namespace snug::cli
