// A model as Ollama's API describes it.
#pragma once

#include "api/call.h"

namespace snug::api {

json::Object ollama_details(const store::Details& details);

// Of an entry that is no array.
json::Value single_value(const gguf::Metadata& metadata, std::string_view key, const gguf::Value& value);

json::Array capabilities(const service::Abilities& abilities);

void show(Call& call);

}  // namespace snug::api
