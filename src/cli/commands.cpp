#include "cli/commands.h"

#include <array>

#include "cli/bench_report.h"
#include "cli/input.h"
#include "cli/json_output.h"
#include "cli/model.h"
#include "cli/perplexity.h"
#include "cli/progress_display.h"
#include "cli/views.h"
#include "os/processor.h"
#include "plan/machine_file.h"
#include "store/quantize.h"
#include "text/tokenizer.h"

namespace snug::cli {

void bench_command(const Options& options, Console& console) {
  const BenchResult result = measure(options, console);
  console.print(options.json ? bench_json(options.bench, result) : bench_view(options.bench, result));
}

void perplexity_command(const Options& options, Console& console) {
  const Perplexity result = measure_perplexity(options, console);
  console.print(options.json ? json_line(result) : perplexity_view(result));
}

void quantize_command(const Options& options, Console& console) {
  const store::Quantizing how = {store::convert::quantization_named(options.quantize), console.warn_callback(),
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
  console.print(json_line(tokenizer.encode(segments)));
}

void machine_command(const Options& options, Console& console) {
  const plan::Machine machine = read_machine(options, console);
  console.print(options.json ? plan::format_machine(machine) + "\n" : machine_view(machine));
}

}  // namespace snug::cli
