// The other hosts that a machine may use, and the links to them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/machine.h"

namespace snug::plan {

inline constexpr int max_hosts = 32;

// What the processes of MPI take on a host, beside a worker.
inline constexpr Bytes mpi_bytes = 32 * MiB;

struct Link {
  double bytes_per_second = 125e6;
  double seconds = 100e-6;  // for the smallest message, one way
};

// "1Gbit/s", "2.5 Gb", "125MB/s" or bytes a second. Throws Failure::usage.
double parse_link_speed(std::string_view text);

// What tells that ranks draw on the same memory. A described machine has none, and shares nothing.
struct Site {
  std::string system;   // the same for all that one kernel runs
  std::string limit;    // and for all under the limit that sets what they have available
  Bytes available = 0;  // to all of that system's together
};

// How a host is reached: by its address, or as a rank of a job that runs already.
struct Contact {
  std::string name;  // no two have the same
  std::string address;
  int rank = 0;
};

// Numbers those that come again.
std::vector<std::string> distinct_names(const std::vector<std::string>& names);

struct Peer {
  Contact contact;
  Machine machine;
  Link link;
  Site site;
};

struct LeftOut {
  std::string name;
  std::string reason;
};

struct Peers {
  std::vector<Peer> others;
  Site own;
  std::vector<LeftOut> absent;
  bool even_shares = false;  // for tests: every host gets layers, whether that pays or not
};

}  // namespace snug::plan
