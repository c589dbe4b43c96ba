#include <iconv.h>

#include <algorithm>

#include "chat/chat_template.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/model.h"
#include "cli/model_settings.h"
#include "text/unicode.h"

namespace snug::cli {
namespace {

constexpr Bytes max_modelfile = 4 * MiB;

// Windows PowerShell's `>` writes UTF-16.
std::string as_utf8(std::string_view file) {
  std::string bytes(file);
  if (file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff")) {
    std::string text(2 * bytes.size(), '\0');
    char* in = bytes.data();
    char* out = text.data();
    std::size_t unread = bytes.size();
    std::size_t room = text.size();
    if (iconv_t converter = iconv_open("UTF-8", "UTF-16"); reinterpret_cast<std::intptr_t>(converter) != -1) {
      iconv(converter, &in, &unread, &out, &room);
      iconv_close(converter);
    }
    if (unread > 0) fail("it cannot be read as UTF-16. Save it as UTF-8");
    bytes = text.substr(0, text.size() - room);
  }
  const std::size_t valid = std::min(text::valid_prefix_size(bytes), bytes.find('\0'));
  if (valid == bytes.size()) return bytes;
  fail("line {} is not UTF-8 text. Save the file as UTF-8", std::count(bytes.data(), bytes.data() + valid, '\n') + 1);
}

store::Modelfile read_modelfile(const std::filesystem::path& path) {
  const std::string bytes = read_small_file(path, max_modelfile);
  try {
    store::Modelfile modelfile = store::parse_modelfile(as_utf8(bytes));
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
                                    .insecure = options.insecure};
  ProgressDisplay progress(console, Unit::bytes);
  open_store(options).create(options.model, modelfile, how, progress.callback());
  console.note(fmt::format("{} is created", options.model));
}

}  // namespace snug::cli
