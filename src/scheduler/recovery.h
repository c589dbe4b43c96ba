// What follows from the loss of a worker's process. Pure: it reads neither the machine nor the clock.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "plan/plan.h"
#include "scheduler/ceilings.h"

namespace snug::scheduler {

enum class Cause {
  card,               // it refused memory or was lost, or its driver gave up
  refused,            // by the host, which had less room than when the plan was made
  killed_for_memory,  // by the kernel
  killed,             // by a person, or by a program that watches the memory
  crashed,            // anything that is not about memory
  lost,               // another host is silent or of no use, or the MPI job has ended
};

struct Loss {
  Cause cause = Cause::crashed;
  std::string card;  // its id
  Bytes held = 0;    // in our buffers on that card, or else by the whole process at its peak; 0 where unknown
  std::string message;
  std::string host;  // its name, if it is another one's loss
};

// For each card, for the host and for crashes, between one finished request and the next.
inline constexpr int max_restarts = 3;

// The new ceiling of the device at fault, if it gets one. `earlier` counts the losses that it caused just before.
std::optional<Ceiling> lowered_ceiling(const Loss& loss, const plan::Plan& plan, int earlier);

// The losses of one Worker.
class Recovery {
 public:
  // Lowers a ceiling if the loss calls for it, and returns a sentence that says what happened and what follows.
  // Throws when no further try is due.
  std::string note(const Loss& loss, const plan::Plan& plan);

  // The counts start again, and the ceilings stay.
  void forgive() { losses_.clear(); }

  void lift_host_ceiling() { ceilings_.host.reset(); }
  const Ceilings& ceilings() const { return ceilings_; }

 private:
  std::string note_on_peer(const Loss& loss, const plan::Plan& plan);

  std::map<std::string, int> losses_;  // by who is at fault
  Ceilings ceilings_;
};

// Whether to give up a plan that was made after the host ran short, for one like the plan from `before`.
// `room` is what the host has free besides the running plan's share.
bool worth_planning_again(const plan::Plan& running, const plan::Plan& before, Bytes room);

}  // namespace snug::scheduler
