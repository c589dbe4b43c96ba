#include "backends/remote/job.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "os/program.h"
#include "os/system_files.h"

namespace snug::remote {
namespace {

constexpr std::chrono::milliseconds job_moment(100);
constexpr std::chrono::seconds time_to_log_in(5);  // beyond the patience
constexpr std::size_t longest_address = 253;

std::vector<std::string> mpirun_arguments(std::span<const std::string> addresses, std::chrono::seconds patience,
                                          const std::string& way_back) {
  // With every host reached from here, no other needs keys, and none is lost with another.
  std::vector<std::string> arguments = {"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"};
  arguments.insert(arguments.end(), {"--mca", "plm_rsh_no_tree_spawn", "1", "--mca", "routed", "direct"});
  arguments.insert(arguments.end(), {"--mca", "orte_keep_fqdn_hostnames", "1"});  // or b.local is taken for b
  const auto add_rank = [&, program = os::program_path().string()](const std::string& address) {
    arguments.insert(arguments.end(), {"-n", "1", "--host", address, "--wdir", "/", program, std::string(rank_argument),
                                       std::to_string(patience.count()), way_back});
  };
  add_rank("localhost");
  for (const std::string& address : addresses) {
    check_address(address);
    arguments.emplace_back(":");
    add_rank(address);
  }
  return arguments;
}

// Open MPI frames its messages with dashes, and breaks their lines.
std::string first_words(std::string_view output) {
  constexpr std::size_t longest = 240;
  std::string words;
  for (const std::string_view line : os::split(output, '\n')) {
    if (!line.starts_with("---") && words.size() < longest) words.append(trimmed(line)).append(" ");
  }
  std::ranges::replace_if(
      words, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return words.size() > longest ? words.substr(0, longest) + "..." : std::string(trimmed(words));
}

}  // namespace

void check_address(std::string_view address) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  };
  const auto is_allowed = [&](char c) { return is_plain(c) || c == '.' || c == '-' || c == '_'; };
  if (address.empty() || address.size() > longest_address || !is_plain(address[0]) ||
      !std::ranges::all_of(address, is_allowed)) {
    fail(Failure::usage, "\"{}\" is not a host's name or IPv4 address: a user or a port belongs in ssh's configuration",
         first_words(address));
  }
}

Job::Job(std::span<const std::string> addresses, std::chrono::seconds patience) : patience_(patience) {
  listener_.emplace();
  const std::vector<std::string> arguments = mpirun_arguments(addresses, patience, listener_->path());
  try {
    mpirun_.emplace(arguments);
  } catch (const Error& error) {
    fail("other hosts are reached with Open MPI (Debian's openmpi-bin), and snug {}", error.what());
  }
}

Job::Job(const std::string& gateway, std::chrono::seconds patience)
    : patience_(patience), line_(os::connect_to(gateway)) {}

void Job::give_up(std::string_view cause) const {
  const std::string words = mpirun_ ? first_words(mpirun_->output()) : "";
  throw JobLost(words.empty() ? std::string(cause) : fmt::format("{} (mpirun: {})", cause, words));
}

bool Job::ready() {
  if (line_) {
    if (ranks_ == 0) receive();
    return ranks_ > 0;
  }
  if (std::optional<os::Channel> channel = listener_->accept(job_moment)) {
    line_.emplace(*std::move(channel));
    listener_.reset();
    heard_ = clock_.now();
  } else if (!mpirun_->running()) {
    give_up("the MPI job did not start");
  } else if (clock_.now() > patience_ + time_to_log_in) {
    give_up(fmt::format("the MPI job did not start within {} s", (patience_ + time_to_log_in).count()));
  }
  return false;
}

std::optional<Letter> Job::receive(bool wait) {
  while (std::optional<Letter> letter = line_->receive(wait ? job_moment : std::chrono::milliseconds(0))) {
    heard_ = clock_.now();
    if (letter->kind != Kind::beat) return letter;
    ranks_ = letter->rank;
    wait = false;
  }
  if (line_->ended()) give_up("the MPI job has ended");
  // Twice as long, since rank 0 has more to tell about a silent host.
  if (clock_.now() - heard_ > 2 * patience_ + time_to_log_in) give_up("the MPI job has stopped answering");
  return std::nullopt;
}

}  // namespace snug::remote
