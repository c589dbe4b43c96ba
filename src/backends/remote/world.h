// The ranks of an MPI job. Open MPI is loaded when it is first needed, so that snug starts without it.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace snug::remote {

// This process's rank, if mpirun has started it beside others. It costs no library.
std::optional<int> rank_under_mpirun();

// Nothing here waits but the first and the last call. At most one in a process, for one thread.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const;
  int size() const;

  // Messages to one rank arrive in order. One to a rank that has gone stays on its way for good.
  void send(int rank, std::string message);

  struct Arrival {
    int rank = 0;
    std::string message;
  };

  // Also moves on what is on its way, which moves at no other time.
  std::optional<Arrival> poll();

  bool sending_to(int rank) const;
  bool receiving_from(int rank) const;

  // Returns once every rank has called it.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::remote
