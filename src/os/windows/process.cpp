#include "os/process.h"

#include <array>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "os/program.h"
#include "os/windows/limits.h"
#include "os/windows/win32.h"

// After <windows.h>.
#include <psapi.h>

namespace snug::os {
namespace {

constexpr DWORD killed_by_parent = 137;

[[noreturn]] void fail_to_start() {
  const DWORD error = GetLastError();
  const bool for_memory = error == ERROR_NOT_ENOUGH_MEMORY || error == ERROR_COMMITMENT_LIMIT ||
                          error == ERROR_NOT_ENOUGH_QUOTA || error == ERROR_NO_SYSTEM_RESOURCES;
  fail(for_memory ? Failure::memory : Failure::failed, "cannot start a process: {}", error_text(error));
}

// Its only handle closes when this process ends, in whatever way, and that kills the children.
// It also hides our own job from them, so it repeats that one's limits.
HANDLE job_for_children() {
  static HANDLE job = CreateJobObjectW(nullptr, nullptr);
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  DWORD& flags = limits.BasicLimitInformation.LimitFlags;
  flags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
  const MemoryReadings own = take_memory_readings();
  if (own.job.commit_of_all > own.committed) {
    flags |= JOB_OBJECT_LIMIT_JOB_MEMORY;
    limits.JobMemoryLimit = *own.job.commit_of_all - own.committed;
  }
  if (own.job.commit_of_each) {
    flags |= JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    limits.ProcessMemoryLimit = *own.job.commit_of_each;
  }
  if (SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits) == 0) fail_to_start();
  return job;
}

// Our standard error, or else nothing, as a handle that a child can inherit.
Descriptor output_for_child(bool shown) {
  HANDLE self = GetCurrentProcess();
  HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
  HANDLE copy = nullptr;
  if (shown && errors != INVALID_HANDLE_VALUE &&
      DuplicateHandle(self, errors, self, &copy, 0, TRUE, DUPLICATE_SAME_ACCESS) != 0) {
    return Descriptor(copy);
  }
  SECURITY_ATTRIBUTES inherited{.nLength = sizeof inherited, .bInheritHandle = TRUE};
  return Descriptor(CreateFileW(L"NUL", GENERIC_WRITE, share_all, &inherited, OPEN_EXISTING, 0, nullptr));
}

// The line is the child's standard input.
Descriptor spawn_self(std::string_view argument, const Descriptor& line, ChildProcess::Errors errors) {
  const std::wstring program = program_path().wstring();
  std::wstring command = L"\"" + program + L"\" " + widened(argument);
  const Descriptor output = output_for_child(false);
  const Descriptor error_output = output_for_child(errors == ChildProcess::Errors::shown);
  HANDLE job = job_for_children();

  // It inherits these alone: a copy of a client's socket, or of another child's line, would keep that open.
  std::array<HANDLE, 3> handles = {line.get(), output.get(), error_output.get()};
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(nullptr, 2, 0, &size);
  std::vector<std::byte> storage(size);
  auto* attributes = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(storage.data());
  if (InitializeProcThreadAttributeList(attributes, 2, 0, &size) == 0) fail_to_start();
  const std::unique_ptr<_PROC_THREAD_ATTRIBUTE_LIST, void (*)(LPPROC_THREAD_ATTRIBUTE_LIST)> owner(
      attributes, DeleteProcThreadAttributeList);
  const auto set = [&](DWORD_PTR attribute, auto& value) {
    if (UpdateProcThreadAttribute(attributes, 0, attribute, &value, sizeof value, nullptr, nullptr) == 0)
      fail_to_start();
  };
  set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, handles);
  set(PROC_THREAD_ATTRIBUTE_JOB_LIST, job);

  STARTUPINFOEXW startup{.StartupInfo = {.cb = sizeof startup,
                                         .dwFlags = STARTF_USESTDHANDLES,
                                         .hStdInput = handles[0],
                                         .hStdOutput = handles[1],
                                         .hStdError = handles[2]},
                         .lpAttributeList = attributes};
  // A group of its own ignores Ctrl-C. The child of a process without a console would open a window.
  const DWORD flags =
      EXTENDED_STARTUPINFO_PRESENT | CREATE_NEW_PROCESS_GROUP | (GetConsoleCP() == 0 ? DETACHED_PROCESS : 0);
  PROCESS_INFORMATION started{};
  if (CreateProcessW(program.c_str(), command.data(), nullptr, nullptr, TRUE, flags, nullptr, nullptr,
                     &startup.StartupInfo, &started) == 0) {
    fail_to_start();
  }
  CloseHandle(started.hThread);
  return Descriptor(started.hProcess);
}

// One that is already ending keeps its own status.
void kill_and_wait(const Descriptor& process, DWORD milliseconds) {
  TerminateProcess(process.get(), killed_by_parent);
  WaitForSingleObject(process.get(), milliseconds);
}

Ending ending_with(DWORD status) {
  switch (status) {
    case starved_status:
    case 0xC0000017:  // STATUS_NO_MEMORY
    case 0xC000012D:  // STATUS_COMMITMENT_LIMIT
    case 0xC00001AD:  // STATUS_FATAL_MEMORY_EXHAUSTION
      return {.killed = true, .for_memory = true, .description = "was ended for lack of memory"};
    case killed_by_parent:
    case 1:           // by taskkill or the Task Manager: our own processes say why before they leave with this
    case 0xFFFFFFFF:  // by Stop-Process
      return {.killed = true, .description = "was killed"};
    case 3:
      return {.description = "crashed (abort)"};
    default:
      return {.description = status >= 0x80000000 ? fmt::format("crashed (exception 0x{:X})", status)
                                                  : fmt::format("exited with status {}", status)};
  }
}

}  // namespace

ChildProcess::ChildProcess(std::string_view argument, Errors errors) {
  auto [ours, theirs] = make_pipe();
  channel_.emplace(std::move(ours));
  handle_ = std::make_unique<Descriptor>(spawn_self(argument, theirs, errors));
  id_ = static_cast<int>(GetProcessId(handle_->get()));
}

ChildProcess::~ChildProcess() {
  if (id_ != 0) kill_and_wait(*handle_, INFINITE);
}

Ending ChildProcess::end() {
  SNUG_ASSERT(id_ != 0);
  id_ = 0;
  kill_and_wait(*handle_, INFINITE);
  DWORD status = 0;
  GetExitCodeProcess(handle_->get(), &status);
  PROCESS_MEMORY_COUNTERS counters{};
  GetProcessMemoryInfo(handle_->get(), &counters, sizeof counters);
  Ending ending = ending_with(status);
  ending.peak_resident = counters.PeakWorkingSetSize;
  return ending;
}

void ChildProcess::abandon(std::chrono::milliseconds patience) {
  if (std::exchange(id_, 0) != 0) kill_and_wait(*handle_, static_cast<DWORD>(patience.count()));
}

Channel join_parent(const char* name) {
  HANDLE line = GetStdHandle(STD_INPUT_HANDLE);
  if (!is_from_make_pipe(line)) fail(Failure::usage, "only snug itself can start a {} process", name);
  SetHandleInformation(line, HANDLE_FLAG_INHERIT, 0);
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);  // nobody would close the box
  return Channel(Descriptor(line));
}

// Windows has no small limit on handles, and its heap gives large blocks back at once.
void prepare_for_many_clients() {}

void exit_on_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { std::_Exit(0); });
}

}  // namespace snug::os
