// A plan as `snug plan --json` and /api/plan give it. Scripts rely on these keys.
#pragma once

#include <span>
#include <string_view>

#include "json/value.h"
#include "plan/alternatives.h"

namespace snug::plan {

std::string_view name_of(DeviceKind kind);

json::Object to_json(const Plan& plan, std::span<const Alternative> alternatives);
json::Object to_json(const Refusal& refusal);

}  // namespace snug::plan
