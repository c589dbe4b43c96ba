// The shared library's calls. They are answered by the routes' own code, but never come over HTTP.
#pragma once

#include <functional>
#include <stop_token>

#include "api/body.h"
#include "library/messages.h"
#include "service/service.h"

namespace snug::api {

using SendReply = std::function<void(library::Reply)>;

// For the service's served model. Sends any pieces and then the result, or throws.
void answer_library_call(const library::Request& request, service::Service& service, BodyBudget& budget,
                         std::stop_token stop, const SendReply& send);

// Of the exception that is being handled, with its figures.
library::Reply current_library_failure();

}  // namespace snug::api
