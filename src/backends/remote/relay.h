// A rank. It computes nothing: it carries letters between MPI and one process on its host, and watches the other ranks.
// So letters move while that process computes, and the process may die without taking the job with it.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/remote/line.h"
#include "backends/remote/world.h"
#include "os/process.h"

namespace snug::remote {

// Sets what Open MPI has not been told by the user, and gives the process its host's cores back. To be called before
// there are any threads.
void prepare_rank();

class Relay {
 public:
  // Joins the job. A rank that says nothing for `patience` is taken to be lost.
  explicit Relay(std::chrono::seconds patience);

  int rank() const { return world_.rank(); }

  // For rank 0. Serves each process that `accept` gives until that hangs up, which ends the other ranks' processes.
  // Returns once `over` says so.
  void lead(const std::function<std::optional<os::Channel>()>& accept, const std::function<bool(bool serving)>& over);

  // For the others. Starts this program with that argument when a letter comes for it. Returns when rank 0 ends the job
  // or is lost.
  void follow(std::string_view argument);

  // Returns whether the job has ended in good order. If not, exit with a failure, so that mpirun ends the rest.
  bool finish();

 private:
  using Duration = std::chrono::steady_clock::duration;

  struct Other {
    Duration heard{};
    bool lost = false;
  };

  void turn();
  void take(int from, Letter letter);
  void lose(int lost);
  void watch();
  void wait_for_process();
  void end_process();
  void send(int rank, Letter letter);
  void send_to_all(Kind kind);
  void deliver(const Letter& letter);
  os::Channel* process();

  World world_;
  std::chrono::seconds patience_;
  AwakeClock clock_;
  std::vector<Other> others_;  // by rank
  Duration next_beat_{};
  Duration last_letter_{};
  bool process_is_busy_ = false;  // the last letter went to it
  std::uint32_t session_ = 1;
  bool over_ = false;
  std::string buffer_;

  std::optional<os::Channel> client_;  // of rank 0
  std::string argument_;
  std::optional<os::ChildProcess> child_;
  bool child_has_ended_ = false;  // in this session
};

}  // namespace snug::remote
