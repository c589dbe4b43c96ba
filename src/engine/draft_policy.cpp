#include "engine/draft_policy.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace snug::engine {
namespace {

// The shortest match of each grade, and what is assumed of it until there are outcomes.
constexpr std::array grade_lengths = {0, 1, 2, 3, 4, 6, 8, 12, 16, 32};
constexpr std::array match_rates = {0.0, 0.2, 0.4, 0.55, 0.6, 0.7, 0.8, 0.88, 0.93, 0.95};
constexpr std::array copy_rates = {0.2, 0.25, 0.55, 0.65, 0.7, 0.8, 0.88, 0.92, 0.95, 0.97};
constexpr double remembered_trials = 60;

constexpr double probe_share = 0.01;   // of the time, for other lengths, and as much for an idle draft model
constexpr double least_price = 0.15;   // of a probe, in passes: it is the estimate that is in doubt
constexpr double least_gain = 1.06;    // a smaller one may be an error in the estimates
constexpr double least_chance = 0.03;  // nothing is quite free
constexpr int stale_passes = 16;       // a plain pass is no probe while one has run this lately
constexpr double hoped_model_rate = 0.9;
constexpr int foreseen_tokens = 256;  // over which the draft model's catching up must pay

int grade(Clue clue) {
  if (clue.source == Clue::Source::model) return std::clamp<int>(clue.strength, 0, grade_lengths.size() - 1);
  return static_cast<int>(std::ranges::upper_bound(grade_lengths, clue.strength) - grade_lengths.begin()) - 1;
}

}  // namespace

void DraftPolicy::Rate::note(bool right) {
  trials = std::min(trials + 1, remembered_trials);
  share += ((right ? 1 : 0) - share) / trials;
}

DraftPolicy::DraftPolicy(int most_tokens, int model_batch_tokens)
    : model_batch_tokens_(model_batch_tokens), gains_(static_cast<std::size_t>(most_tokens) + 1) {
  auto& [match, copy, model] = rates_;
  for (int grade = 0; grade < grades; ++grade) {
    match[grade].share = match_rates[grade];
    copy[grade].share = copy_rates[grade];
    model[grade].share = 0.25 + 0.075 * grade;
  }
}

double DraftPolicy::chance(Clue clue) const { return rates_[static_cast<int>(clue.source)][grade(clue)].share; }

void DraftPolicy::note_guess(Clue clue, bool right) {
  rates_[static_cast<int>(clue.source)][grade(clue)].note(right);
  if (clue.source == Clue::Source::model) model_rate_.note(right);
}

void DraftPolicy::note_pass(int tokens, double seconds) {
  // A probe pays for what it was not expected to cost, too.
  if (std::exchange(probing_, false)) spare_passes_ -= std::clamp(seconds / costs_.seconds(tokens) - 1, 0.0, 1.0);
  costs_.note(tokens, seconds);
  spare_passes_ = std::min(spare_passes_ + probe_share, 1.5);
  spare_seconds_for_model_ = std::min(spare_seconds_for_model_ + probe_share * seconds, 4 * seconds);
}

double DraftPolicy::expected_tokens(std::span<const Clue> clues) const {
  double tokens = 1;
  double all_right = 1;
  for (const Clue clue : clues) tokens += all_right *= chance(clue);
  return tokens;
}

// The likeliest tokens first, whichever sequence they are of.
int DraftPolicy::take(std::span<Offer> offers, int most) {
  for (Offer& offer : offers) offer = {offer.clues};
  const auto next_chance = [&](const Offer& offer) {
    return offer.taken < std::ssize(offer.clues) ? offer.chance * chance(offer.clues[offer.taken]) : 0;
  };
  gains_[0] = static_cast<double>(offers.size());
  for (int taken = 0; taken < most; ++taken) {
    Offer& best = *std::ranges::max_element(offers, {}, next_chance);
    if (next_chance(best) < least_chance) return taken;
    best = {best.clues, best.taken + 1, next_chance(best)};
    gains_[taken + 1] = gains_[taken] + best.chance;
  }
  return most;
}

// Now and then a longer draft or none, in turns, since only running a size shows that its cost has changed.
int DraftPolicy::probe(int sequences, int best, int offered) {
  const int longer = std::min(2 * best + sequences, offered);
  const bool promising = gains_[longer] > least_gain * gains_[best];
  const bool plain_is_stale = best > 0 && drafts_in_a_row_ >= stale_passes;
  if (!promising && !plain_is_stale) return best;
  const int other = promising && (probe_longer_ || !plain_is_stale) ? longer : 0;
  const double loss =
      costs_.seconds(sequences + other) / costs_.seconds(sequences + best) - gains_[other] / gains_[best];
  const double price = std::max(loss, least_price);
  if (price > spare_passes_) return best;
  spare_passes_ -= price;
  probing_ = true;
  probe_longer_ = other == 0;
  return other;
}

void DraftPolicy::choose(std::span<Offer> offers, int most) {
  const int sequences = static_cast<int>(offers.size());
  const int offered = take(offers, costs_.known() ? most : 0);
  int best = 0;
  double best_speed = least_gain * gains_[0] / costs_.seconds(sequences);
  for (int drafted = 1; drafted <= offered; ++drafted) {
    if (const double speed = gains_[drafted] / costs_.seconds(sequences + drafted); speed > best_speed) {
      best = drafted;
      best_speed = speed;
    }
  }
  const int taken = take(offers, probe(sequences, best, offered));
  drafts_in_a_row_ = taken == 0 ? 0 : std::min(drafts_in_a_row_ + 1, stale_passes);
}

// As if the pass's other sequences did the same.
double DraftPolicy::seconds_a_token(const Outlook& outlook, int drafted, double tokens, int model_passes) const {
  const double model_seconds = model_passes > 0 ? model_passes * model_costs_.seconds(outlook.sequences) : 0;
  return (costs_.seconds(outlook.sequences * (1 + drafted)) + model_seconds) / tokens;
}

// The least time a token, if the model draws one or more further tokens, each of which is right at this rate.
double DraftPolicy::with_more_from_model(const Outlook& outlook, std::span<const Clue> drawn, double rate) const {
  double tokens = 1;
  double all_right = 1;
  for (const Clue clue : drawn) tokens += all_right *= chance(clue);
  double least = std::numeric_limits<double>::infinity();
  for (int drafted = static_cast<int>(drawn.size()) + 1; drafted <= outlook.room; ++drafted) {
    tokens += all_right *= rate;
    least = std::min(least, seconds_a_token(outlook, drafted, tokens, drafted));
  }
  return least;
}

bool DraftPolicy::calls_model(const Outlook& outlook, std::span<const Clue> text) {
  if (!costs_.known()) return false;
  if (!model_costs_.known()) return true;
  double with_text = costs_.seconds(outlook.sequences);
  for (int drafted = 1; drafted <= std::min<int>(outlook.room, text.size()); ++drafted) {
    with_text = std::min(with_text, seconds_a_token(outlook, drafted, expected_tokens(text.first(drafted)), 0));
  }
  const int batch = std::min(outlook.unread, model_batch_tokens_);
  const double reading = model_costs_.seconds(batch) * outlook.unread / batch;
  const double catching_up = (reading - model_costs_.seconds(1)) / std::min(outlook.to_come, foreseen_tokens);
  const auto pays = [&](double rate) { return with_more_from_model(outlook, {}, rate) + catching_up < with_text; };
  if (pays(model_rate_.share)) return true;
  if (reading > spare_seconds_for_model_ || !pays(hoped_model_rate)) return false;
  spare_seconds_for_model_ -= model_costs_.seconds(batch);
  return true;
}

bool DraftPolicy::draws_another(const Outlook& outlook, std::span<const Clue> drawn) const {
  const int count = static_cast<int>(drawn.size());
  return with_more_from_model(outlook, drawn, model_rate_.share) <
         seconds_a_token(outlook, count, expected_tokens(drawn), count);
}

}  // namespace snug::engine
