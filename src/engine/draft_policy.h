// How many drafted tokens are worth checking, and from which source. Pure: it is told the times and the outcomes.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/pass_costs.h"

namespace snug::engine {

// What speaks for one drafted token, if those before it are right.
struct Clue {
  enum class Source { match, copy, model };  // a copy is a match near the place that was being copied

  Source source = Source::match;
  int strength = 0;  // the match's length, or the model's probability in tenths
};

// One sequence's draft.
struct Offer {
  std::span<const Clue> clues;
  int taken = 0;
  double chance = 1;  // that all the taken ones are right
};

// Where a sequence stands, for the choice between the text and the draft model.
struct Outlook {
  int sequences = 1;  // in the pass
  int room = 0;       // the most that the model may draft for this one
  int unread = 1;     // tokens that the model has yet to read
  int to_come = 0;    // the most that the answer can still have
};

// It goes for the most tokens a second. It allocates nothing once it is made.
class DraftPolicy {
 public:
  DraftPolicy(int most_tokens, int model_batch_tokens);

  // Sets how much of each sequence's offer the next pass checks: at most `most` tokens in all.
  void choose(std::span<Offer> offers, int most);

  // Whether the draft model should run on, towards its first token. If so, it must.
  bool calls_model(const Outlook& outlook, std::span<const Clue> text);
  bool draws_another(const Outlook& outlook, std::span<const Clue> drawn) const;

  double expected_tokens(std::span<const Clue> clues) const;

  // A guess need not have been checked: the answer shows whether it was right.
  void note_guess(Clue clue, bool right);
  void note_pass(int tokens, double seconds);
  void note_model_pass(int tokens, double seconds) { model_costs_.note(tokens, seconds); }

 private:
  struct Rate {
    double share = 0;
    double trials = 4;  // the first guess counts for so many

    void note(bool right);
  };

  static constexpr int grades = 10;

  double chance(Clue clue) const;
  int take(std::span<Offer> offers, int most);
  int probe(int sequences, int best, int offered);
  double seconds_a_token(const Outlook& outlook, int drafted, double tokens, int model_passes) const;
  double with_more_from_model(const Outlook& outlook, std::span<const Clue> drawn, double rate) const;

  int model_batch_tokens_;
  std::array<std::array<Rate, grades>, 3> rates_;  // by source
  Rate model_rate_{0.7, 12};                       // of a token that the model has yet to draw
  PassCosts costs_;
  PassCosts model_costs_;
  std::vector<double> gains_;  // the tokens that a pass is expected to give, by how many it checks

  // What may be lost on finding out.
  double spare_passes_ = 0.25;
  double spare_seconds_for_model_ = 0;
  bool probe_longer_ = true;
  bool probing_ = false;
  int drafts_in_a_row_ = 0;
};

}  // namespace snug::engine
