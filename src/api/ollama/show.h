// A model as Ollama's API describes it.
#pragma once

#include "api/call.h"

namespace snug::api {

// `model`, or the older `name`.
std::string read_model_name(const Field& body);

json::Object ollama_details(const store::Details& details);

void show(Call& call);

}  // namespace snug::api
