// What a Worker and its process say to each other. Both are the same program, so the encoding is no stored format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "scheduler/worker.h"

namespace snug::scheduler {

// Comes first, and once.
struct Load {
  std::vector<std::string> paths;
  plan::Plan plan;
};

struct Cancel {
  engine::RequestId id = 0;
};

using Command = std::variant<Load, engine::Request, Cancel>;

struct Loading {
  std::string step;
  std::uint64_t done = 0;
  std::uint64_t total = 0;
};

struct Loaded {};

struct Peak {
  Bytes resident = 0;
};

struct Failed {
  std::optional<engine::RequestId> id;  // without one, the process ends
  Failure failure = Failure::failed;
  std::string message;
};

using Report = std::variant<Loading, Loaded, Peak, Event, Failed>;

// These overwrite `buffer`, whose room is thus used again, and return a view of it.
std::string_view encode(const Command& command, std::string& buffer);
std::string_view encode(const Report& report, std::string& buffer);

Command decode_command(std::string_view message);
Report decode_report(std::string_view message);

}  // namespace snug::scheduler
