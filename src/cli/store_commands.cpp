#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/model.h"
#include "cli/store_views.h"
#include "store/reference.h"

namespace snug::cli {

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

void push_command(const Options& options, Console& console) {
  ProgressDisplay progress(console, Unit::bytes);
  open_store(options).push(options.model, progress.callback(), options.insecure);
  console.note(fmt::format("{} is pushed", options.model));
}

void list_command(const Options& options, Console& console) {
  const store::Listing listing = open_store(options).list(options.model);
  for (const std::string& fault : listing.faults) console.warn(fault);
  console.print(options.json ? json_line(listing) : list_view(listing.entries, std::chrono::system_clock::now()));
}

void show_command(const Options& options, Console& console) {
  if (options.parts.size() > 1) {
    fail(Failure::usage, "give only one of --modelfile, --parameters, --system, --template and --license");
  }
  const store::Description model = open_store(options).describe(options.model);
  if (options.parts.empty()) return console.print(options.json ? json_line(model) : show_view(model, Part::summary));
  std::string part = show_view(model, *options.parts.begin());
  if (os::is_terminal(os::Stream::output) && !part.empty() && part.back() != '\n') part += '\n';
  console.print(part);
}

void remove_command(const Options& options, Console& console) {
  const store::Store store = open_store(options);
  for (const std::string& name : options.names) {
    store.remove(name);
    console.print(fmt::format("deleted '{}'\n", name));
  }
}

void copy_command(const Options& options, Console& console) {
  open_store(options).copy(options.model, options.destination);
  console.print(fmt::format("copied '{}' to '{}'\n", options.model, options.destination));
}

}  // namespace snug::cli
