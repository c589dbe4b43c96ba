// From a JSON schema to rules of GBNF.
#pragma once

#include <string>

#include "grammar/builder.h"

namespace snug::grammar {

// What `Builder::schema` does.
std::string add_schema(Builder& builder, const json::Value& schema);

}  // namespace snug::grammar
