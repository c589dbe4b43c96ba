#include "cli/commands.h"
#include "cli/input.h"
#include "cli/json_output.h"
#include "cli/model.h"
#include "cli/model_settings.h"
#include "cli/views.h"
#include "plan/machine_file.h"
#include "scheduler/survey.h"

namespace snug::cli {
namespace {

plan::Machine read_machine_file(const std::filesystem::path& path) {
  const std::string json = read_text_file(path, plan::max_machine_file);
  try {
    return plan::parse_machine(json);
  } catch (const Error& error) {
    fail(error.failure(), "{}: {}", path.string(), error.what());
  }
}

plan::Machine read_machine_files(const std::vector<std::filesystem::path>& paths) {
  plan::Machine leader = read_machine_file(paths.front());
  if (paths.size() == 1) return leader;
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const std::filesystem::path& path : paths) names.push_back(path.stem().string());
  names = plan::distinct_names(names);
  auto peers = std::make_shared<plan::Peers>();
  for (std::size_t index = 1; index < paths.size(); ++index) {
    peers->others.push_back({{names[index]}, read_machine_file(paths[index])});
  }
  leader.peers = std::move(peers);
  return leader;
}

plan::Machine with_link(plan::Machine machine, std::optional<double> bytes_per_second) {
  if (!bytes_per_second) return machine;
  if (!machine.peers) fail(Failure::usage, "--link needs several hosts: give --machine for each, or --hosts");
  auto peers = std::make_shared<plan::Peers>(*machine.peers);
  for (plan::Peer& peer : peers->others) peer.link.bytes_per_second = *bytes_per_second;
  machine.peers = std::move(peers);
  return machine;
}

}  // namespace

void plan_command(const Options& given, Console& console) {
  // A faulty description is reported before any download, and this machine is read after it.
  std::optional<plan::Machine> machine;
  if (!given.machines.empty()) machine = read_machine_files(given.machines);
  const Options options = is_previewed(given) ? given : with_model_settings(given, console);
  const OpenedModel model(options, console);
  if (!machine && model.files().paths.empty()) {
    machine = read_machine(options, console);
    if (options.wishes.hosts.any()) machine->peers = scheduler::survey_hosts(machine->host, {}, options.wishes);
  }
  if (!machine && options.link) machine = model.plan_for_this_machine().machine;
  if (machine) machine = with_link(*machine, options.link);
  const graph::Graph& graph = model.graph();
  const scheduler::Planned planned =
      machine ? scheduler::Planned{*machine, plan::make_plan(graph, *machine, model.wishes())}
              : model.plan_for_this_machine();
  const plan::Plan plan = model.plan_or_refuse(planned);
  const std::vector<plan::Alternative> others = plan::alternatives(graph, planned.machine, model.wishes(), plan);
  if (options.json) {
    console.print(json_line(plan, others));
  } else {
    const Style style{os::terminal_columns(os::Stream::output), wants_colour(os::Stream::output)};
    console.print_styled(plan_view(graph, plan, others, style));
  }
}

}  // namespace snug::cli
