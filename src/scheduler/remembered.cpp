// A file is one line: when it was written, for how many seconds it holds, and the figures. The newline shows it whole.
#include "scheduler/remembered.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>

#include "base/error.h"
#include "os/conventions.h"
#include "os/processor.h"
#include "os/system_files.h"

namespace snug::scheduler {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds first_speed_lifetime = std::chrono::minutes(5);
constexpr std::chrono::seconds last_speed_lifetime = std::chrono::days(7);
constexpr int speed_lifetime_growth = 8;
constexpr std::uint64_t slowest_believable = 100'000;
constexpr std::uint64_t fastest_believable = 100'000'000'000'000'000;

bool believable(std::uint64_t speed) { return speed >= slowest_believable && speed <= fastest_believable; }

// The XDG specification says to ignore a relative path.
std::optional<fs::path> absolute_path_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || !fs::path(value).is_absolute()) return std::nullopt;
  return value;
}

std::uint64_t seconds_now() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// None unless the file holds one whole line of numbers.
std::vector<std::uint64_t> read_numbers(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return {};
  std::array<char, 256> buffer{};
  const std::string_view line(buffer.data(), std::ifstream(path).read(buffer.data(), buffer.size()).gcount());
  if (!line.ends_with('\n')) return {};
  std::vector<std::uint64_t> numbers;
  for (const std::string_view word : os::split(line.substr(0, line.size() - 1), ' ')) {
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
    if (error != std::errc() || end != word.data() + word.size()) return {};
  }
  return numbers;
}

}  // namespace

fs::path cache_folder() {
  if (const auto cache = absolute_path_in(os::cache_variable)) return *cache / "snug";
  if (const auto home = absolute_path_in(os::home_variable)) return *home / ".cache" / "snug";
  return {};
}

// The processor is part of every name, since machines may share a home folder.
Record::Record(std::string_view kind, std::string_view subject) {
  const std::size_t hash = std::hash<std::string>()(fmt::format("{}\n{}", os::processor_name(), subject));
  const std::string name = fmt::format("{}-{:016x}", kind, hash);
  if (const fs::path folder = cache_folder(); !folder.empty()) path_ = (folder / name).string();
}

std::optional<std::vector<std::uint64_t>> Record::recall(std::size_t count) const {
  const std::vector<std::uint64_t> numbers = read_numbers(path_);
  if (numbers.size() != 2 + count) return std::nullopt;
  const std::uint64_t now = seconds_now();
  if (numbers[0] > now || now - numbers[0] >= numbers[1]) return std::nullopt;
  return std::vector(numbers.begin() + 2, numbers.end());
}

void Record::remember(std::span<const std::uint64_t> figures, std::chrono::seconds lifetime) const {
  if (path_.empty()) return;
  std::string line = fmt::format("{} {}", seconds_now(), lifetime.count());
  for (const std::uint64_t figure : figures) line += fmt::format(" {}", figure);
  std::error_code error;
  fs::create_directories(fs::path(path_).parent_path(), error);
  const fs::path draft = fmt::format("{}.{:08x}", path_, std::random_device()());
  if (std::ofstream(draft) << line << '\n' << std::flush) fs::rename(draft, path_, error);
  fs::remove(draft, error);
}

std::optional<std::vector<double>> Record::recall_speeds(std::size_t count) const {
  const auto figures = recall(count);
  if (!figures || !std::ranges::all_of(*figures, believable)) return std::nullopt;
  return std::vector<double>(figures->begin(), figures->end());
}

std::vector<double> Record::remember_speeds(std::vector<double> speeds) const {
  if (!std::ranges::all_of(speeds, [](double speed) { return speed >= 0 && speed <= fastest_believable; })) {
    return speeds;
  }
  std::chrono::seconds lifetime = first_speed_lifetime;
  const std::vector<std::uint64_t> earlier = read_numbers(path_);
  const std::uint64_t longest = last_speed_lifetime.count();
  if (earlier.size() == 2 + speeds.size() && seconds_now() - earlier[0] < longest && earlier[1] < longest &&
      std::all_of(earlier.begin() + 2, earlier.end(), believable)) {
    for (std::size_t i = 0; i < speeds.size(); ++i)
      speeds[i] = std::max(speeds[i], static_cast<double>(earlier[2 + i]));
    if (seconds_now() - earlier[0] >= earlier[1]) {
      lifetime = std::clamp(std::chrono::seconds(earlier[1]) * speed_lifetime_growth, lifetime, last_speed_lifetime);
    }
  }
  remember(std::vector<std::uint64_t>(speeds.begin(), speeds.end()), lifetime);
  return speeds;
}

}  // namespace snug::scheduler
