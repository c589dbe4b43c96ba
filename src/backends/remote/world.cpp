#include "backends/remote/world.h"

#include <cstdlib>
#include <deque>
#include <vector>

#include "base/error.h"
#include "os/shared_library.h"
#include "os/system_files.h"

namespace snug::remote {
namespace {

// The few names that snug uses, as the binary interface of Open MPI 3 to 5 has them. So any build can use it, with or
// without its headers.
struct OpenMpi {
  using Handle = void*;

  struct Status {
    int source;
    int tag;
    int error;
    int cancelled;
    std::size_t bytes;
  };

  static constexpr int any_source = -1;

  template <class Type>
  Type* symbol(const char* name) const {
    void* found = library.find(name);
    if (found == nullptr) fail("this host's MPI library lacks {}: snug needs Open MPI", name);
    return reinterpret_cast<Type*>(found);
  }

#ifdef __APPLE__
  os::SharedLibrary library{"libmpi.40.dylib"};
#else
  os::SharedLibrary library{"libmpi.so.40"};
#endif
  Handle world = symbol<void>("ompi_mpi_comm_world");
  Handle byte = symbol<void>("ompi_mpi_byte");
  Handle errors_return = symbol<void>("ompi_mpi_errors_return");

  int (*init)(int*, char***) = symbol<int(int*, char***)>("MPI_Init");
  int (*finalize)() = symbol<int()>("MPI_Finalize");
  int (*set_errhandler)(Handle, Handle) = symbol<int(Handle, Handle)>("MPI_Comm_set_errhandler");
  int (*comm_rank)(Handle, int*) = symbol<int(Handle, int*)>("MPI_Comm_rank");
  int (*comm_size)(Handle, int*) = symbol<int(Handle, int*)>("MPI_Comm_size");

  using Transfer = int(void* buffer, int count, Handle type, int rank, int tag, Handle communicator, Handle* request);
  Transfer* isend = symbol<Transfer>("MPI_Isend");
  Transfer* irecv = symbol<Transfer>("MPI_Irecv");
  int (*iprobe)(int, int, Handle, int*, Status*) = symbol<int(int, int, Handle, int*, Status*)>("MPI_Iprobe");
  int (*get_count)(const Status*, Handle, int*) = symbol<int(const Status*, Handle, int*)>("MPI_Get_count");
  int (*test)(Handle*, int*, Status*) = symbol<int(Handle*, int*, Status*)>("MPI_Test");
};

constexpr int only_tag = 0;

// A deque's items stay where they are, as MPI needs its buffers to.
struct Transfer {
  std::string message;
  OpenMpi::Handle request = nullptr;
  bool failed = false;
};

}  // namespace

std::optional<int> rank_under_mpirun() {
  const auto number_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return value == nullptr ? std::nullopt : os::leading_number(value);
  };
  if (number_in("OMPI_COMM_WORLD_SIZE").value_or(1) < 2) return std::nullopt;
  return static_cast<int>(number_in("OMPI_COMM_WORLD_RANK").value_or(0));
}

struct World::State {
  OpenMpi mpi;
  int rank = 0;
  int size = 0;
  std::vector<std::deque<Transfer>> outgoing;  // by rank
  std::vector<std::deque<Transfer>> incoming;

  // One that has failed is never over, so that its rank falls silent.
  bool is_over(Transfer& transfer) const {
    int over = 0;
    OpenMpi::Status status{};
    transfer.failed = transfer.failed || mpi.test(&transfer.request, &over, &status) != 0;
    return !transfer.failed && over != 0;
  }

  bool start_receiving() {
    int found = 0;
    OpenMpi::Status status{};
    if (mpi.iprobe(OpenMpi::any_source, only_tag, mpi.world, &found, &status) != 0 || found == 0) return false;
    int bytes = 0;
    mpi.get_count(&status, mpi.byte, &bytes);
    Transfer& transfer = incoming.at(status.source).emplace_back();
    transfer.message.resize(static_cast<std::size_t>(bytes));
    transfer.failed =
        mpi.irecv(transfer.message.data(), bytes, mpi.byte, status.source, only_tag, mpi.world, &transfer.request) != 0;
    return true;
  }
};

World::World() : state_(std::make_unique<State>()) {
  const OpenMpi& mpi = state_->mpi;
  if (mpi.init(nullptr, nullptr) != 0) fail("MPI did not start");
  mpi.set_errhandler(mpi.world, mpi.errors_return);
  mpi.comm_rank(mpi.world, &state_->rank);
  mpi.comm_size(mpi.world, &state_->size);
  state_->outgoing.resize(static_cast<std::size_t>(state_->size));
  state_->incoming.resize(static_cast<std::size_t>(state_->size));
}

World::~World() = default;

int World::rank() const { return state_->rank; }

int World::size() const { return state_->size; }

void World::send(int rank, std::string message) {
  const OpenMpi& mpi = state_->mpi;
  Transfer& transfer = state_->outgoing.at(rank).emplace_back(Transfer{std::move(message)});
  transfer.failed = mpi.isend(transfer.message.data(), static_cast<int>(transfer.message.size()), mpi.byte, rank,
                              only_tag, mpi.world, &transfer.request) != 0;
}

std::optional<World::Arrival> World::poll() {
  // A probe that finds nothing then reads the network, so the next may find something.
  while (state_->start_receiving() || state_->start_receiving()) {  // NOLINT(misc-redundant-expression)
  }
  for (std::deque<Transfer>& transfers : state_->outgoing) {
    while (!transfers.empty() && state_->is_over(transfers.front())) transfers.pop_front();
  }
  for (int rank = 0; rank < size(); ++rank) {
    std::deque<Transfer>& transfers = state_->incoming[rank];
    if (transfers.empty() || !state_->is_over(transfers.front())) continue;
    Arrival arrival{rank, std::move(transfers.front().message)};
    transfers.pop_front();
    return arrival;
  }
  return std::nullopt;
}

bool World::sending_to(int rank) const { return !state_->outgoing[rank].empty(); }

bool World::receiving_from(int rank) const { return !state_->incoming[rank].empty(); }

void World::finish() { state_->mpi.finalize(); }

}  // namespace snug::remote
