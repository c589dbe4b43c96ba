#include "os/external_program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <thread>

#include "base/error.h"
#include "os/posix/descriptor.h"
#include "os/posix/dialect.h"

namespace snug::os {

struct ExternalProgram::State {
  // A pipe would fill, and then stop the program.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> output{std::tmpfile(), std::fclose};
  pid_t id = 0;
};

ExternalProgram::ExternalProgram(std::vector<std::string> arguments) : state_(std::make_unique<State>()) {
  if (!state_->output) fail("cannot make a file for what {} says: {}", arguments[0], error_text());
  const int output = ::fileno(state_->output.get());
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  // Libraries open sockets without close-on-exec, and a copy in the program would keep a connection open.
  const short closing = close_all_others(actions, STDERR_FILENO + 1, false);
  ::posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP | closing));

  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  const int error = ::posix_spawnp(&state_->id, words[0], &actions, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {}: {}", arguments[0], error_text(error));
}

ExternalProgram::~ExternalProgram() {
  constexpr int moments = 200;
  for (const int signal : {SIGTERM, SIGKILL}) {
    for (int moment = 0; moment < moments && running(); ++moment) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    if (!running()) return;
    ::kill(state_->id, signal);
  }
  while (::waitpid(state_->id, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool ExternalProgram::running() {
  if (state_->id != 0 && ::waitpid(state_->id, nullptr, WNOHANG) != 0) state_->id = 0;
  return state_->id != 0;
}

std::string ExternalProgram::output() const {
  std::string text(4096, '\0');
  const ssize_t count = ::pread(::fileno(state_->output.get()), text.data(), text.size(), 0);
  text.resize(count > 0 ? static_cast<std::size_t>(count) : 0);
  return text;
}

}  // namespace snug::os
