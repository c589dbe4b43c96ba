// The store's models as people read them, laid out as Ollama does.
#pragma once

#include <chrono>
#include <span>
#include <string>

#include "cli/options.h"
#include "store/catalog.h"

namespace snug::cli {

std::string list_view(std::span<const store::Entry> entries, std::chrono::system_clock::time_point now);

struct RunningModel {
  std::string name;
  std::string digest;
  Bytes size = 0;
  Bytes size_on_cards = 0;
  std::int64_t context = 0;
  std::chrono::sys_seconds expires;
};

std::string ps_view(std::span<const RunningModel> models, std::chrono::sys_seconds now);

// Empty if the model has no such part.
std::string show_view(const store::Description& model, Part part);

}  // namespace snug::cli
