// What a Worker or a Probe and its process say to each other. Both are one program, so the encoding is no stored
// format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "backends/gpu/cards.h"
#include "scheduler/recovery.h"
#include "scheduler/worker.h"

namespace snug::scheduler {

// Comes first, and once.
struct Load {
  ModelFiles model;
  ModelFiles draft;  // may have none
  plan::Plan plan;
};

struct Cancel {
  engine::RequestId id = 0;
};

using Command = std::variant<Load, engine::Request, Cancel, engine::Grant>;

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

// Answers each Grant, and from the first on tells of every change.
struct Held {
  engine::Holding holding;
  bool answers_grant = false;
};

// For the user.
struct Notice {
  std::string sentence;
};

// After a Loss the process ends.
using Report = std::variant<Loading, Loaded, Peak, Event, Failed, Loss, Held, Notice>;

struct FindCards {};

struct CheckStages {
  gpu::Card card;
  ModelFiles model;
  gpu::Shape shape;
  int capacity = 0;
};

// To a probe. A card by itself asks for its speeds.
using Question = std::variant<FindCards, gpu::Card, CheckStages>;
using Answer = std::variant<std::vector<gpu::Card>, gpu::Speeds, std::vector<std::size_t>, Failed>;

// These overwrite `buffer`, whose room is thus used again, and return a view of it.
std::string_view encode(const Command& command, std::string& buffer);
std::string_view encode(const Report& report, std::string& buffer);
std::string_view encode(const Question& question, std::string& buffer);
std::string_view encode(const Answer& answer, std::string& buffer);

Command decode_command(std::string_view message);
Report decode_report(std::string_view message);
Question decode_question(std::string_view message);
Answer decode_answer(std::string_view message);

}  // namespace snug::scheduler
