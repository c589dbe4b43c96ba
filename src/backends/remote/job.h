// An MPI job, seen from outside: started here with mpirun, or entered through the gateway of one that runs.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "backends/remote/line.h"
#include "os/conventions.h"
#include "os/external_program.h"
#include "os/listener.h"

namespace snug::remote {

inline constexpr bool is_possible = !os::is_windows;

// The ranks' first argument. The patience in seconds follows, and then rank 0's way back to its starter.
inline constexpr std::string_view rank_argument = "--internal-rank";

// Throws Failure::usage for text that mpirun or ssh could take for more than a host's name.
void check_address(std::string_view address);

// The job did not start, or has ended as a whole.
class JobLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Its end is the end of the job, or of the ranks' processes if it did not start the job.
class Job {
 public:
  // Rank 0 runs here, and one more on each address. Does not wait for them.
  Job(std::span<const std::string> addresses, std::chrono::seconds patience);
  Job(const std::string& gateway, std::chrono::seconds patience);

  // Whether the ranks have started. Waits a moment for that. Throws JobLost.
  bool ready();
  int ranks() const { return ranks_; }

  // Once it is ready.
  void send(Kind kind, int rank, std::string_view body) { line_->send(kind, rank, body); }

  // Never a beat. It lasts until the next is received. Waits for a tenth of a second at most. Throws JobLost.
  std::optional<Letter> receive(bool wait = true);

  // Lets the job begin to end, which its destructor would wait for.
  void hang_up() { line_.reset(); }

 private:
  [[noreturn]] void give_up(std::string_view cause) const;

  std::chrono::seconds patience_;
  AwakeClock clock_;
  std::chrono::steady_clock::duration heard_{};
  int ranks_ = 0;
  std::optional<os::Listener> listener_;
  std::optional<os::ExternalProgram> mpirun_;
  std::optional<Line> line_;  // goes first, which asks the job to end
};

}  // namespace snug::remote
