// The parts that this program plays in an MPI job.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace snug::scheduler {

// If snug itself has started this process for a job, plays its part and returns the exit status. To be called first in
// main, by a program that offers other hosts. `find_store` gives the folder where the host may have copies of models.
std::optional<int> play_part_in_job(std::span<const char* const> arguments, std::filesystem::path (*find_store)());

// For a user's own mpirun. This process's rank, if it has others beside it.
std::optional<int> rank_under_mpirun();

// For rank 0, which gets mpirun's input through a pipe: whether that comes from a terminal. Known only beside mpirun,
// on Linux.
std::optional<bool> mpirun_reads_terminal();

// For the other ranks: works for rank 0 until that ends, and returns the exit status.
int follow_leader(std::chrono::seconds patience);

// For rank 0, before it has any threads: joins the job, and keeps it until it is destroyed.
class Gateway {
 public:
  explicit Gateway(std::chrono::seconds patience);
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;
  ~Gateway();

  const std::string& path() const;  // for plan::Hosts

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::scheduler
