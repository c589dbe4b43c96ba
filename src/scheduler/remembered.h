// Figures that outlast a run, in the user's cache folder. Nothing here fails: what is lost is only found out again.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace snug::scheduler {

// Empty for a user without a home.
std::filesystem::path cache_folder();

// A record is a file of its own, which is replaced in one step, so that writers need no lock.
class Record {
 public:
  // `kind` starts the file's name. `subject` is any text that tells this record from others of its kind.
  Record(std::string_view kind, std::string_view subject);

  // Nothing if it is missing, damaged, out of date or not of `count` figures.
  std::optional<std::vector<std::uint64_t>> recall(std::size_t count) const;

  void remember(std::span<const std::uint64_t> figures, std::chrono::seconds lifetime) const;

  // The same for bytes or operations a second. One that no machine could have counts as damage.
  std::optional<std::vector<double>> recall_speeds(std::size_t count) const;

  // Other work only ever slows a measurement down. So the first is kept only briefly, each later one for longer, and
  // the best so far counts, which this returns. After the longest, it all starts afresh.
  std::vector<double> remember_speeds(std::vector<double> speeds) const;

 private:
  std::string path_;  // empty for a user without a home
};

}  // namespace snug::scheduler
