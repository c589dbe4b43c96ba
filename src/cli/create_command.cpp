#include "chat/chat_template.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/model.h"
#include "cli/model_settings.h"

namespace snug::cli {
namespace {

constexpr Bytes max_modelfile = 4 * MiB;

store::Modelfile read_modelfile(const std::filesystem::path& path) {
  const std::string text = read_text_file(path, max_modelfile);
  try {
    store::Modelfile modelfile = store::parse_modelfile(text);
    if (modelfile.definition.uses_go_template())
      static_cast<void>(chat::ChatTemplate(*modelfile.definition.go_template));
    return modelfile;
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace

void create_command(const Options& options, Console& console) {
  const std::filesystem::path path = options.modelfile.value_or("Modelfile");
  const store::Modelfile modelfile = read_modelfile(path);
  Options trial;
  take_parameters(modelfile.definition.parameters, trial, console);

  // A pipe's folder, such as /dev, means nothing.
  const store::CreateOptions how = {.folder = std::filesystem::is_regular_file(path) ? path.parent_path() : "",
                                    .quantize = options.quantize,
                                    .insecure = options.insecure,
                                    .warn = console.warn_callback()};
  ProgressDisplay progress(console, Unit::bytes);
  open_store(options).create(options.model, modelfile, how, progress.callback());
  console.note(fmt::format("{} is created", options.model));
}

}  // namespace snug::cli
