// Reads a repository's small files.
#pragma once

#include <optional>
#include <string>

#include "store/convert/convert.h"
#include "store/convert/json.h"

namespace snug::store::convert {

void refuse_lfs_pointer(const std::string& file, std::string_view start);

std::string read_range(Repository& repository, const std::string& file, Bytes offset, Bytes size);

// Nothing, or an absent value, if there is no such file.
std::optional<std::string> read_file(Repository& repository, const std::string& file);
Json read_json(Repository& repository, const std::string& file, Json::Root root = Json::Root::object);

}  // namespace snug::store::convert
