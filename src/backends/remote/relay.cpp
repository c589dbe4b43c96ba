#include "backends/remote/relay.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "os/site.h"

namespace snug::remote {
namespace {

using namespace std::chrono_literals;

constexpr int beats_in_patience = 8;

// MPI has no way to wait but to spin. A pause is a small part of the wait so far, and so adds little to it.
constexpr int pauses_in_wait = 48;
constexpr auto shortest_pause = 100us;
constexpr auto longest_pause = 10ms;
constexpr auto longest_pause_in_transfer = 1ms;

}  // namespace

void prepare_rank() {
  // Rows are small, and looking for fast networks costs a second and much memory.
  os::set_variable_unless_set("OMPI_MCA_pml", "ob1");
  os::set_variable_unless_set("OMPI_MCA_btl", "self,vader,tcp");
  os::set_variable_unless_set("OMPI_MCA_btl_vader_single_copy_mechanism", "none");  // containers forbid the others
  // Unasked, mpirun binds a rank to one core or one socket.
  if (std::getenv("OMPI_MCA_hwloc_base_binding_policy") == nullptr) os::take_cores_of_parent();
}

Relay::Relay(std::chrono::seconds patience) : patience_(patience), others_(static_cast<std::size_t>(world_.size())) {}

os::Channel* Relay::process() {
  if (client_) return &*client_;
  return child_ ? &child_->channel() : nullptr;
}

void Relay::send(int rank, Letter letter) {
  letter.session = session_;
  std::string message;
  letter.seal(message);
  world_.send(rank, std::move(message));
}

void Relay::send_to_all(Kind kind) {
  for (int other = 0; other < world_.size(); ++other) {
    if (other != rank() && (kind != Kind::beat || !world_.sending_to(other))) send(other, {kind});
  }
}

void Relay::deliver(const Letter& letter) {
  if (process() != nullptr) process()->send(letter.seal(buffer_));
}

void Relay::lose(int lost) {
  if (std::exchange(others_.at(lost).lost, true)) return;
  if (rank() == 0) {
    deliver({Kind::silent, lost});
  } else if (lost == 0) {
    over_ = true;
  } else {
    send(0, {Kind::silent, lost});
  }
}

void Relay::take(int from, Letter letter) {
  others_[from].heard = clock_.now();
  if (letter.kind == Kind::beat || (rank() == 0 && others_[from].lost)) return;
  if (letter.kind == Kind::silent) return lose(letter.rank);
  over_ = over_ || letter.kind == Kind::quit;
  if (letter.session > session_) {
    session_ = letter.session;
    child_.reset();
    child_has_ended_ = false;
  }
  if (letter.session < session_ || letter.kind == Kind::reset || letter.kind == Kind::quit) return;
  if (rank() != 0 && !child_ && !child_has_ended_) child_.emplace(argument_);
  letter.rank = from;
  deliver(letter);
  last_letter_ = others_[from].heard;
  process_is_busy_ = true;
}

void Relay::watch() {
  const Duration now = clock_.now();
  if (now < next_beat_) return;
  next_beat_ = now + Duration(patience_) / beats_in_patience;
  send_to_all(Kind::beat);
  if (client_) deliver({Kind::beat, world_.size()});
  for (int other = 0; other < world_.size(); ++other) {
    if (other != rank() && now - others_[other].heard > patience_) lose(other);
  }
}

void Relay::end_process() {
  if (client_) {
    client_.reset();
    ++session_;
    return send_to_all(Kind::reset);
  }
  const os::Ending ending = child_->end();
  child_.reset();
  child_has_ended_ = true;
  send(0, {.kind = ending.for_memory ? Kind::killed : Kind::ended, .body = ending.description});
}

void Relay::wait_for_process() {
  bool in_transfer = false;
  for (int other = 0; other < world_.size(); ++other) {
    in_transfer = in_transfer || (!others_[other].lost && (world_.sending_to(other) || world_.receiving_from(other)));
  }
  const Duration pause = std::clamp<Duration>((clock_.now() - last_letter_) / pauses_in_wait, shortest_pause,
                                              in_transfer ? longest_pause_in_transfer : longest_pause);
  if (process() == nullptr) return std::this_thread::sleep_for(pause);

  // A channel waits for whole milliseconds, which is soon enough for the network while the process has work.
  const bool listens = pause >= 1ms || (process_is_busy_ && !in_transfer);
  if (!listens) std::this_thread::sleep_for(pause);
  const std::optional<std::string_view> message =
      process()->receive(listens ? std::max(std::chrono::floor<std::chrono::milliseconds>(pause), 1ms) : 0ms);
  if (!message) return process()->ended() ? end_process() : void();
  const Letter letter = Letter::open(*message);
  if (rank() == 0 && others_.at(letter.rank).lost) return deliver({Kind::silent, letter.rank});
  send(letter.rank, letter);
  last_letter_ = clock_.now();
  process_is_busy_ = false;
}

void Relay::turn() {
  while (const std::optional<World::Arrival> arrival = world_.poll())
    take(arrival->rank, Letter::open(arrival->message));
  watch();
  wait_for_process();
}

void Relay::lead(const std::function<std::optional<os::Channel>()>& accept,
                 const std::function<bool(bool serving)>& over) {
  do {
    if (!client_) {
      client_ = accept();
      if (client_) deliver({Kind::beat, world_.size()});
    }
    turn();
  } while (!over(client_.has_value()));
}

void Relay::follow(std::string_view argument) {
  argument_ = argument;
  while (!over_) turn();
  child_.reset();
}

bool Relay::finish() {
  if (rank() == 0) send_to_all(Kind::quit);
  for (int other = 1; rank() == 0 && other < world_.size(); ++other) {
    const Duration deadline = clock_.now() + patience_;
    while (!others_[other].lost && world_.sending_to(other)) {
      world_.poll();
      std::this_thread::sleep_for(shortest_pause);
      others_[other].lost = clock_.now() > deadline;
    }
  }
  if (std::ranges::any_of(others_, &Other::lost)) return false;

  // A rank that is lost just now would keep the others waiting for good.
  const std::jthread watchdog([this](const std::stop_token& stop) {
    for (const Duration deadline = clock_.now() + patience_; !stop.stop_requested();) {
      if (clock_.now() > deadline) std::_Exit(1);
      std::this_thread::sleep_for(2ms);
    }
  });
  world_.finish();
  return true;
}

}  // namespace snug::remote
