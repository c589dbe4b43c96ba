#include "scheduler/ranks.h"

#include <future>
#include <thread>

#include "backends/remote/job.h"
#include "backends/remote/relay.h"
#include "base/error.h"
#include "base/thread.h"
#include "os/host_facts.h"
#include "os/system_files.h"
#include "scheduler/share_main.h"

namespace snug::scheduler {
namespace {

int rank_main(std::string_view patience, const std::string& way_back) {
  try {
    remote::prepare_rank();
    remote::Relay relay(std::chrono::seconds(os::leading_number(patience).value_or(1)));
    if (relay.rank() == 0) {
      relay.lead([&] { return os::connect_to(way_back); }, [](bool serving) { return !serving; });
    } else {
      relay.follow(share_argument);
    }
    return relay.finish() ? 0 : 1;
  } catch (const Error& error) {
    fmt::print(stderr, "snug: {}\n", error.what());
    return 1;
  }
}

}  // namespace

std::optional<int> play_part_in_job(std::span<const char* const> arguments, std::filesystem::path (*find_store)()) {
  if (arguments.size() == 2 && arguments[1] == share_argument) return share_main(find_store);
  if (arguments.size() == 4 && arguments[1] == remote::rank_argument) return rank_main(arguments[2], arguments[3]);
  return std::nullopt;
}

std::optional<int> rank_under_mpirun() { return remote::rank_under_mpirun(); }

std::optional<bool> mpirun_reads_terminal() {
  const os::Parent parent = os::read_parent();
  if (parent.program != "orterun" && parent.program != "prte")
    return std::nullopt;  // mpirun up to Open MPI 4, and since
  return parent.reads_terminal;
}

int follow_leader(std::chrono::seconds patience) {
  remote::prepare_rank();
  remote::Relay relay(patience);
  relay.follow(share_argument);
  return relay.finish() ? 0 : 1;
}

struct Gateway::State {
  void keep(const std::stop_token& stop, std::chrono::seconds patience) {
    std::optional<remote::Relay> relay;
    try {
      relay.emplace(patience);
    } catch (...) {
      return joined.set_exception(std::current_exception());
    }
    joined.set_value();
    try {
      relay->lead([this] { return listener.accept(std::chrono::milliseconds(0)); },
                  [&](bool /*serving*/) { return stop.stop_requested(); });
      relay->finish();
    } catch (const std::exception& error) {
      fmt::print(stderr, "Error: {}\n", error.what());
      std::_Exit(1);
    }
  }

  os::Listener listener;
  std::promise<void> joined;
  std::jthread thread;
};

Gateway::Gateway(std::chrono::seconds patience) : state_(std::make_unique<State>()) {
  remote::prepare_rank();
  std::future<void> joined = state_->joined.get_future();
  state_->thread = start_thread("reach the other hosts", [state = state_.get(), patience](const std::stop_token& stop) {
    state->keep(stop, patience);
  });
  joined.get();
}

Gateway::~Gateway() = default;

const std::string& Gateway::path() const { return state_->listener.path(); }

}  // namespace snug::scheduler
