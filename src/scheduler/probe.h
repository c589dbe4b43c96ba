// Asks about the cards in a process of its own, since a driver may abort or hang at any call.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>
#include <vector>

#include "os/process.h"
#include "scheduler/messages.h"

namespace snug::scheduler {

// When this is the program's only argument, main must return probe_main() before it does anything else.
inline constexpr std::string_view probe_argument = "--internal-probe";
int probe_main();

// As gpu/cards.h. The first question starts the process. One that fails throws, and the next starts a new process.
class Probe {
 public:
  struct Patience {
    std::chrono::milliseconds finding = std::chrono::seconds(30);
    std::chrono::milliseconds working = std::chrono::seconds(180);  // a driver may have shaders to compile
  };

  explicit Probe(Patience patience) : patience_(patience) {}
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() { stop(); }

  std::vector<gpu::Card> find_cards();
  gpu::Speeds measure(const gpu::Card& card);
  // One Probe is asked about one model.
  std::vector<std::size_t> unsupported_stages(const gpu::Card& card, const ModelFiles& model, const gpu::Shape& shape,
                                              int capacity);

 private:
  Answer ask(const Question& question, std::chrono::milliseconds patience);
  void stop();

  Patience patience_;
  std::optional<os::ChildProcess> process_;
};

}  // namespace snug::scheduler
