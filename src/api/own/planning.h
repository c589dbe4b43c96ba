#pragma once

#include "api/call.h"

namespace snug::api {

// The plan that the service would make, under the body's `options`. Throws scheduler::Refused.
json::Object plan_for(Call& call, const service::Target& target);

}  // namespace snug::api
