#include "cli/commands.h"

#include <array>

#include "cli/bench_report.h"
#include "cli/input.h"
#include "cli/json_output.h"
#include "cli/model.h"
#include "cli/model_settings.h"
#include "cli/perplexity.h"
#include "cli/progress_display.h"
#include "cli/views.h"
#include "os/processor.h"
#include "plan/machine_file.h"
#include "scheduler/survey.h"
#include "scheduler/this_machine.h"
#include "store/quantize.h"
#include "store/reference.h"
#include "text/tokenizer.h"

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
    console.print(to_json(plan, others));
  } else {
    const Style style{os::terminal_columns(os::Stream::output), wants_colour(os::Stream::output)};
    console.print_styled(plan_view(graph, plan, others, style));
  }
}

void bench_command(const Options& options, Console& console) {
  const BenchResult result = measure(options, console);
  console.print(options.json ? bench_json(options.bench, result) : bench_view(options.bench, result));
}

void perplexity_command(const Options& options, Console& console) {
  const Perplexity result = measure_perplexity(options, console);
  console.print(options.json ? to_json(result) : perplexity_view(result));
}

void quantize_command(const Options& options, Console& console) {
  const store::Quantizing how = {store::convert::quantization_named(options.quantize),
                                 [&console](std::string_view sentence) { console.warn(sentence); },
                                 static_cast<unsigned>(options.wishes.threads.value_or(os::usable_cores()))};
  const std::vector<std::filesystem::path> files = obtain_model(options, console);
  ProgressDisplay progress(console, Unit::bytes);
  const os::InterruptCatcher interrupts;  // so that the unfinished file is removed
  store::quantize_to_file(files, options.destination, how, [&](std::string_view step, Bytes done, Bytes total) {
    if (os::InterruptCatcher::take()) fail("interrupted, so {} was not written", options.destination);
    progress.update(step, done, total);
  });
  progress.finish();
  console.note(fmt::format("{} is written, {}", options.destination,
                           format_bytes(std::filesystem::file_size(options.destination))));
}

void tokenize_command(const Options& options, Console& console) {
  const text::Tokenizer tokenizer(gguf::open(obtain_model(options, console)).header.metadata);
  if (os::is_terminal(os::Stream::input)) console.note("Type the text, and end it with Ctrl-D.");
  const std::array segments = {text::Segment{.text = read_standard_input(), .trusted = true}};
  console.print(to_json(tokenizer.encode(segments)));
}

void machine_command(const Options& options, Console& console) {
  const plan::Machine machine = read_machine(options, console);
  console.print(options.json ? plan::format_machine(machine) + "\n" : machine_view(machine));
}

void pull_command(const Options& options, Console& console) {
  ProgressDisplay progress(console, Unit::bytes);
  Bytes size = 0;
  for (const auto& file : open_store(options).pull(options.model, progress.callback(), options.insecure).files) {
    size += std::filesystem::file_size(file);
  }
  console.note(fmt::format("{} is ready, {}", options.model, format_bytes(size)));
  if (std::holds_alternative<std::filesystem::path>(store::resolve(options.model))) {
    console.note("A file runs where it lies. To give it a name in the store, use `snug create`.");
  }
}

}  // namespace snug::cli
