#include "scheduler/recovery.h"

#include <algorithm>

#include "base/error.h"
#include "plan/spread.h"

namespace snug::scheduler {
namespace {

using namespace std::chrono_literals;

Ceiling card_ceiling(const Loss& loss, const plan::Plan& plan, int earlier) {
  constexpr auto lifetime = 1h;
  const auto card = std::ranges::find(plan.devices, loss.card, &plan::DevicePlan::id);
  if (card == plan.devices.end() || earlier + 1 >= max_restarts) return {0, lifetime};
  const Bytes planned = std::max(card->peak, card->total() - card->overhead);
  const Bytes held = std::min(loss.held, planned);
  // A failure this early is as likely about one large buffer, or a passing neighbour, as about the card's room.
  if (earlier == 0 && held < planned / 8) return {card->overhead + planned / 2, lifetime};
  const Bytes buffers = earlier == 0 ? held / 8 * 7 : held / 2;
  return {buffers == 0 ? 0 : card->overhead + buffers, lifetime};
}

// A refusal shows in the next reading of the machine, and one kill from outside says nothing about memory.
// The culprit is often a neighbour that soon goes, so a ceiling lasts longer only when it proves to be needed.
std::optional<Ceiling> lowered_host_ceiling(const Loss& loss, const plan::Plan& plan, int earlier) {
  if (plan.devices.empty() || (earlier == 0 && loss.cause != Cause::killed_for_memory)) return std::nullopt;
  const Bytes planned = plan.devices.front().total();
  const Bytes held = loss.held == 0 ? planned : std::min(loss.held, planned);
  if (earlier == 0) return Ceiling{held / 4 * 3, 1min};
  return earlier == 1 ? Ceiling{held / 2, 5min} : Ceiling{held / 4, 15min};
}

std::string culprit(const Loss& loss) {
  if (loss.cause == Cause::card) return "card " + loss.card;
  if (loss.cause == Cause::lost) return "job";
  return loss.cause == Cause::crashed ? "snug" : "host";
}

bool is_about_memory(const Loss& loss) { return loss.cause != Cause::crashed && loss.cause != Cause::lost; }

}  // namespace

std::optional<Ceiling> lowered_ceiling(const Loss& loss, const plan::Plan& plan, int earlier) {
  if (!is_about_memory(loss)) return std::nullopt;
  return loss.cause == Cause::card ? card_ceiling(loss, plan, earlier) : lowered_host_ceiling(loss, plan, earlier);
}

// Another host's losses never end the tries: they end its part.
std::string Recovery::note_on_peer(const Loss& loss, const plan::Plan& plan) {
  const auto is_its = [&](const plan::Share& share) { return share.contact.name == loss.host; };
  const plan::Plan& there = std::ranges::find_if(plan.spread->shares, is_its)->plan;
  const int earlier = losses_[fmt::format("{} of {}", culprit(loss), loss.host)]++;
  PeerCeilings& ceilings = ceilings_.others[loss.host];
  if (loss.cause == Cause::lost || earlier + (loss.cause == Cause::card ? 0 : 1) >= max_restarts) {
    ceilings.lost = true;
    return fmt::format("{}; restarting without it", loss.message);
  }
  const std::optional<Ceiling> ceiling = lowered_ceiling(loss, there, earlier);
  if (!ceiling) return fmt::format("{}; restarting", loss.message);
  (loss.cause == Cause::card ? ceilings.cards[loss.card] : ceilings.host.emplace()) = *ceiling;
  return fmt::format("{}; restarting with less memory there", loss.message);
}

std::string Recovery::note(const Loss& loss, const plan::Plan& plan) {
  if (!loss.host.empty()) return note_on_peer(loss, plan);
  const int earlier = losses_[culprit(loss)]++;
  if (earlier >= max_restarts) {
    fail(is_about_memory(loss) ? Failure::memory : Failure::failed, "{}; giving up after {} restarts", loss.message,
         max_restarts);
  }
  const std::optional<Ceiling> ceiling = lowered_ceiling(loss, plan, earlier);
  if (!ceiling) return fmt::format("{}; restarting ({} of {})", loss.message, earlier + 1, max_restarts);
  if (loss.cause != Cause::card) {
    ceilings_.host = ceiling;
    return fmt::format("{}; restarting with less memory ({} of {})", loss.message, earlier + 1, max_restarts);
  }
  ceilings_.cards[loss.card] = *ceiling;
  if (ceiling->bytes == 0) return fmt::format("{}; restarting without {}", loss.message, loss.card);
  return fmt::format("{}; restarting with at most {} on {}", loss.message, format_bytes(ceiling->bytes), loss.card);
}

bool worth_planning_again(const plan::Plan& running, const plan::Plan& before, Bytes room) {
  if (running.devices.empty() || before.devices.empty()) return false;
  const bool held_back =
      running.start_tokens_per_second < 0.8 * before.start_tokens_per_second || running.cushion > 2 * before.cushion;
  return held_back && running.devices.front().total() + room >= before.devices.front().total();
}

}  // namespace snug::scheduler
