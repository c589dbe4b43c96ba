// The parts of `list` and `show` that the commands and the server have in common.
#pragma once

#include <string>
#include <vector>

#include "json/value.h"
#include "store/catalog.h"

namespace snug::store {

json::Object to_json(const Details& details);
json::Object to_json(const Entry& entry);
json::Array to_json(const std::vector<Message>& messages);

// These are empty if the model has no such part.
std::string template_text(const Description& model);  // the one in use
std::string parameters_text(const Definition& definition);
std::string license_text(const Definition& definition);

std::string shown_value(const Parameter& parameter);

}  // namespace snug::store
