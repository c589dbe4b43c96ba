#include "store/reference.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "base/strings.h"
#include "os/conventions.h"
#include "store/files.h"
#include "store/http.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// Text that is too long for a path, or leads through a closed folder, may still be a name.
fs::file_status status_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored);
}

std::vector<std::string> files_ending(const fs::path& folder, std::string_view ending) {
  std::vector<std::string> names;
  if (!fs::is_directory(status_of(folder))) return names;
  for (const fs::path& path : entries_of(folder)) {
    if (lower_case(path.filename().string()).ends_with(ending)) names.push_back(path.filename().string());
  }
  return names;
}

bool holds_safetensors(const fs::path& folder) { return !files_ending(folder, ".safetensors").empty(); }

SafetensorsFolder folder_at(const fs::path& path, std::string_view quant, convert::Quantization quantization) {
  const fs::path absolute = fs::canonical(path);
  return {absolute, quantization, stored_name_of_folder(absolute.string(), quant)};
}

// PATH and QUANT in PATH:QUANT.
std::pair<std::string_view, std::string_view> split_quant(std::string_view model) {
  const std::size_t colon = model.rfind(':');
  const bool ends_drive = os::is_windows && colon == 1 && model.find_first_of(os::path_separators) == 2;
  if (colon == std::string_view::npos || ends_drive) return {model, ""};
  return {model.substr(0, colon), model.substr(colon + 1)};
}

}  // namespace

Reference resolve(std::string_view model) {
  const fs::file_status status = status_of(model);
  if (fs::exists(status) && !fs::is_directory(status)) return fs::path(model);
  if (holds_safetensors(model)) return folder_at(model, "", convert::Quantization::none);
  const auto [path, quant] = split_quant(model);
  if (const auto quantization = convert::parse_quantization(quant); quantization && holds_safetensors(path)) {
    return folder_at(path, quant, *quantization);
  }
  return resolve_name(model);
}

Reference resolve_name(std::string_view model) {
  if (auto name = parse_hub_name(model)) return *name;
  if (auto name = parse_name(model)) return *name;
  return Unknown{};
}

bool is_meant_as_path(std::string_view model, const fs::path& folder) {
  const std::string lower = lower_case(split_quant(model).first);
  const fs::path path = folder / split_quant(model).first;
  const std::size_t slash = model.find('/');
  // A folder that merely has a model's name, as a project may, does not hide the model.
  return lower.find(".gguf") != std::string::npos || lower.ends_with(".ggml") || lower.ends_with(".bin") ||
         lower.ends_with(".safetensors") || fs::is_regular_file(status_of(path)) || holds_safetensors(path) ||
         !files_ending(path, ".gguf").empty() || fs::exists(status_of(path / "config.json")) ||
         (slash != std::string_view::npos && fs::is_directory(status_of(folder / model.substr(0, slash))));
}

void fail_as_missing(std::string_view model) {
  if (trimmed(model).empty()) fail(Failure::usage, "the model's name is empty");
  const auto [path, quant] = split_quant(model);
  if (holds_safetensors(path)) {
    fail(Failure::usage, "{} cannot be converted to '{}'. The choices are {}", path, quant,
         convert::quantization_names());
  }
  if (fs::is_regular_file(status_of(path))) fail(Failure::usage, "{} is a file, which takes no ':{}'", path, quant);
  if (const auto ggufs = files_ending(path, ".gguf"); !ggufs.empty()) {
    fail("{} is a folder. Name one of its GGUF files: {}", path, listed(ggufs));
  }
  if (fs::is_directory(status_of(path))) fail("the folder {} holds no GGUF file and no safetensors weights", path);

  if (http::has_scheme(model)) {
    fail("cannot pull {}: snug pulls files only from Hugging Face, and other models as HOST/NAMESPACE/MODEL", model);
  }
  std::error_code error;
  static_cast<void>(fs::status(model, error));
  if (model.size() > max_name_part && !is_meant_as_path(model) && !fs::path(model).is_absolute()) {
    fail("cannot open {}: {}. Nor is it a model's name, whose parts have up to {} characters", printable(model),
         error.message(), max_name_part);
  }
  fail("cannot open {}: {}", model, error.message());
}

}  // namespace snug::store
