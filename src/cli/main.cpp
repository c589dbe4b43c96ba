#include <exception>
#include <new>
#include <variant>

#include "base/error.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/environment.h"
#include "cli/json_output.h"
#include "cli/library_host.h"
#include "cli/model.h"
#include "library/messages.h"
#include "os/terminal.h"
#include "scheduler/probe.h"
#include "scheduler/ranks.h"
#include "scheduler/worker.h"

namespace snug::cli {
namespace {

int exit_status(Failure failure) {
  switch (failure) {
    case Failure::usage:
      return 2;
    case Failure::memory:
      return 3;
    case Failure::failed:
      break;
  }
  return 1;
}

void dispatch(const Options& options, Console& console) {
  switch (options.command) {
    case Command::run:
      return run_command(options, console);
    case Command::serve:
      return serve_command(options, console);
    case Command::ps:
      return ps_command(options, console);
    case Command::stop:
      return stop_command(options, console);
    case Command::plan:
      return plan_command(options, console);
    case Command::bench:
      return bench_command(options, console);
    case Command::perplexity:
      return perplexity_command(options, console);
    case Command::quantize:
      return quantize_command(options, console);
    case Command::tokenize:
      return tokenize_command(options, console);
    case Command::machine:
      return machine_command(options, console);
    case Command::pull:
      return pull_command(options, console);
    case Command::push:
      return push_command(options, console);
    case Command::create:
      return create_command(options, console);
    case Command::list:
      return list_command(options, console);
    case Command::show:
      return show_command(options, console);
    case Command::remove:
      return remove_command(options, console);
    case Command::copy:
      return copy_command(options, console);
  }
}

void carry_out(const Options& options, Console& console) {
  try {
    dispatch(options, console);
  } catch (const Refused& refused) {
    const plan::Refusal refusal = with_published_editions(refused.refusal(), options.model);
    if (options.json) console.print(json_line(refusal));
    throw Refused(refusal);
  }
}

// Any other command runs on each host by itself.
bool pools_ranks(const Options& options) {
  using enum Command;
  const Command command = options.command;
  if (command == serve)
    fail(Failure::usage, "a server stays outside MPI: start it without mpirun, and give it --hosts");
  if (command != run && command != plan && command != bench && command != perplexity) return false;
  if (options.wishes.hosts.any()) fail(Failure::usage, "under mpirun the hosts are mpirun's: leave out --hosts");
  return true;
}

// Returns the exit status.
int take_request(std::variant<Options, std::string> request, Console& console) {
  if (const auto* help = std::get_if<std::string>(&request)) {
    console.print(*help);
    return 0;
  }
  auto& options = std::get<Options>(request);
  std::optional<scheduler::Gateway> gateway;
  if (const std::optional<int> rank = scheduler::rank_under_mpirun(); rank && pools_ranks(options)) {
    const std::chrono::seconds patience(options.wishes.hosts.patience_seconds);
    if (*rank > 0) return scheduler::follow_leader(patience);
    options.wishes.hosts.gateway = gateway.emplace(patience).path();
    options.local = true;
  }
  carry_out(options, console);
  return 0;
}

// On another host than the leader, where no flag reaches.
std::filesystem::path own_store() {
  const std::filesystem::path folder = environment_value("SNUG_MODELS");
  return folder.empty() ? store::Store::default_directory() : folder;
}

int run_program(int argc, const char* const* argv) {
  os::prepare_streams();
  Console console;
  const auto report = [&console](Failure failure, std::string_view message) {
    console.note(fmt::format("Error: {}", message));
    return exit_status(failure);
  };
  try {
    if (argc == 2 && argv[1] == library::host_argument) host_for_library();
    return take_request(read_command_line(argc, argv), console);
  } catch (const OutputClosed&) {
    return 0;
  } catch (const Error& error) {
    return report(error.failure(), error.what());
  } catch (const std::bad_alloc&) {
    return report(Failure::memory, "out of memory");
  } catch (const std::exception& error) {
    return report(Failure::failed, error.what());
  }
}

}  // namespace
}  // namespace snug::cli

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == snug::scheduler::worker_argument) return snug::scheduler::worker_main();
  if (argc == 2 && argv[1] == snug::scheduler::probe_argument) return snug::scheduler::probe_main();
  const std::span<const char* const> arguments(argv, static_cast<std::size_t>(argc));
  if (const auto status = snug::scheduler::play_part_in_job(arguments, snug::cli::own_store)) return *status;
  return snug::cli::run_program(argc, argv);
}
