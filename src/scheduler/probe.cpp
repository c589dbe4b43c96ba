#include "scheduler/probe.h"

namespace snug::scheduler {

std::vector<gpu::Card> Probe::find_cards() {
  return std::get<std::vector<gpu::Card>>(ask(FindCards{}, patience_.finding));
}

gpu::Speeds Probe::measure(const gpu::Card& card) { return std::get<gpu::Speeds>(ask(card, patience_.working)); }

std::vector<std::size_t> Probe::unsupported_stages(const gpu::Card& card, const ModelFiles& model,
                                                   const gpu::Shape& shape, int capacity) {
  const CheckStages question{card, model, shape, capacity};
  return std::get<std::vector<std::size_t>>(ask(question, patience_.working));
}

Answer Probe::ask(const Question& question, std::chrono::milliseconds patience) {
  if (!process_) process_.emplace(probe_argument, os::ChildProcess::Errors::hidden);
  std::string buffer;
  os::Channel& channel = process_->channel();
  channel.send(encode(question, buffer));

  // Counted in short waits and not by the clock, so that the time for which Ctrl-Z stops both does not count.
  constexpr std::chrono::milliseconds pause(100);
  std::optional<std::string_view> message;
  for (auto left = patience; !message && !channel.ended() && left.count() > 0; left -= pause) {
    message = channel.receive(pause);
  }
  std::string cause;
  if (message) {
    Answer answer = decode_answer(*message);
    if (!std::holds_alternative<Failed>(answer)) return answer;
    cause = std::get<Failed>(answer).message;
  } else if (channel.ended()) {
    cause = "the process that asked the driver " + process_->end().description;
  } else {
    cause = fmt::format("the driver did not answer within {:g} s", std::chrono::duration<double>(patience).count());
  }
  stop();
  throw Error(Failure::failed, cause);
}

void Probe::stop() {
  if (process_) process_->abandon(std::chrono::seconds(2));
  process_.reset();
}

}  // namespace snug::scheduler
