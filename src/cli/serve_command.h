// What `snug serve` shares with the library's process.
#pragma once

#include "cli/console.h"
#include "cli/options.h"
#include "service/service.h"

namespace snug::cli {

// Obtains MODEL and the draft model. `log` gets the scheduler's decisions, on any thread.
service::Settings service_settings(const Options& options, Console& console, std::function<void(std::string_view)> log);

// For all requests that are held at once. The models need the rest.
Bytes body_budget(const Options& options);

// No plan counts what a chat template takes while it renders, so that gets a ceiling too.
void limit_templates(Bytes body_budget);

}  // namespace snug::cli
