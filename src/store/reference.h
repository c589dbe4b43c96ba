// What the MODEL that a user typed stands for.
#pragma once

#include <filesystem>
#include <string_view>
#include <variant>

#include "store/convert/convert.h"
#include "store/name.h"

namespace snug::store {

struct SafetensorsFolder {
  std::filesystem::path path;
  convert::Quantization quantization;
  Name name;  // of its conversion
};

struct Unknown {};

using Reference = std::variant<Unknown, std::filesystem::path, SafetensorsFolder, HubName, Name>;

// A file or a safetensors folder comes before a name. Any other folder does not.
Reference resolve(std::string_view model);

// Looks at no file.
Reference resolve_name(std::string_view model);

// Whether a MODEL that is a well-formed name was more likely meant as a path, and so is not to be asked of a registry.
bool is_meant_as_path(std::string_view model, const std::filesystem::path& folder = {});

// Says what is wrong with a MODEL that is not in the store and cannot be fetched.
[[noreturn]] void fail_as_missing(std::string_view model);

}  // namespace snug::store
