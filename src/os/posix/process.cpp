#include "os/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "os/accounting.h"
#include "os/posix/descriptor.h"
#include "os/posix/dialect.h"
#include "os/posix/extensions.h"

namespace snug::os {
namespace {

constexpr int child_socket = 3;

[[noreturn]] void fail_to_start(int error) {
  fail(error == ENOMEM ? Failure::memory : Failure::failed, "cannot start a process: {}", error_text(error));
}

// If a standard stream is closed, a new descriptor takes its number, and with it whatever is printed there.
Descriptor above_reserved_numbers(const Descriptor& descriptor) {
  Descriptor moved(::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, child_socket + 1));
  if (!moved) fail_to_start(errno);
  return moved;
}

pid_t spawn_with_socket(OwnProgram program, std::string argument, const Descriptor& socket,
                        ChildProcess::Errors errors) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, socket.get(), child_socket);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  const bool hidden = errors == ChildProcess::Errors::hidden;
  if (hidden) ::posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  // Libraries open sockets without close-on-exec, and a copy in the child would keep a connection open.
  const short closing = close_all_others(actions, child_socket + 1, !hidden);

  // Blocked from its first instruction. It stays in our process group, so that Ctrl-Z stops both.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | closing));

  const std::array<char*, 3> arguments = {program.name.data(), argument.data(), nullptr};
  pid_t id = 0;
  const int error = ::posix_spawn(&id, program.file.c_str(), &actions, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_start(error);
  return id;
}

pid_t spawn_connected(OwnProgram program, std::string_view argument, ChildProcess::Errors errors,
                      std::optional<Channel>& channel) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | socket_closed_on_exec, 0, ends.data()) != 0) fail_to_start(errno);
  const Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  channel.emplace(above_reserved_numbers(ours));
  return spawn_with_socket(std::move(program), std::string(argument), above_reserved_numbers(theirs), errors);
}

// None if the status is lost, as it is when SIGCHLD is ignored.
std::optional<int> kill_and_reap(pid_t id, rusage* usage = nullptr) {
  int status = 0;
  pid_t reaped = ::wait4(id, &status, WNOHANG, usage);
  if (reaped == 0) {
    ::kill(id, SIGKILL);  // one that is already dying keeps its own cause
    while ((reaped = ::wait4(id, &status, 0, usage)) < 0 && errno == EINTR) {
    }
  }
  return reaped == id ? std::optional(status) : std::nullopt;
}

std::string describe(int status) {
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  switch (const int signal = WTERMSIG(status)) {
    case SIGKILL:
      return "was killed";
    case SIGSEGV:
    case SIGABRT:
    case SIGBUS:
    case SIGILL:
    case SIGFPE:
    case SIGTRAP:
    case SIGSYS:
      return fmt::format("crashed (signal {}, {})", signal, ::strsignal(signal));
    default:
      return fmt::format("was ended by signal {} ({})", signal, ::strsignal(signal));
  }
}

}  // namespace

ChildProcess::ChildProcess(std::string_view argument, Errors errors) : earlier_kills_(kills_for_memory()) {
  id_ = spawn_connected(own_program(), argument, errors, channel_);
}

ChildProcess::ChildProcess(const std::filesystem::path& program, std::string_view argument)
    : earlier_kills_(kills_for_memory()) {
  id_ = spawn_connected({program.string(), program.string()}, argument, Errors::shown, channel_);
}

ChildProcess::~ChildProcess() {
  if (id_ != 0) kill_and_reap(id_);
}

Ending ChildProcess::end() {
  SNUG_ASSERT(id_ != 0);
  rusage usage{};
  const std::optional<int> status = kill_and_reap(std::exchange(id_, 0), &usage);
  if (!status) return {.description = "ended"};
  if (WIFEXITED(*status) && WEXITSTATUS(*status) == starved_status) {
    return {true, true, peak_resident_of(usage), "was refused memory"};
  }
  const bool killed = WIFSIGNALED(*status) && WTERMSIG(*status) == SIGKILL;
  const bool for_memory = killed && kills_for_memory() > earlier_kills_;
  return {killed, for_memory, peak_resident_of(usage), describe(*status) + (for_memory ? " for lack of memory" : "")};
}

void ChildProcess::abandon(std::chrono::milliseconds patience) {
  const pid_t id = std::exchange(id_, 0);
  if (id == 0 || ::waitpid(id, nullptr, WNOHANG) != 0) return;
  ::kill(id, SIGKILL);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (::waitpid(id, nullptr, WNOHANG) == 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Channel join_parent(const char* name) {
  if (!die_with_parent(child_socket)) fail(Failure::usage, "only snug itself can start a {} process", name);
  ::fcntl(child_socket, F_SETFD, FD_CLOEXEC);
  settle_as_child(name);
  return Channel(Descriptor(child_socket));
}

void prepare_for_many_clients() {
  allow_most_files();
  keep_heap_small();
}

void exit_on_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { ::_exit(0); });
}

}  // namespace snug::os
