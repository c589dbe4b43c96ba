// The policy in a seeded simulation of machines and texts.
#include "engine/draft_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace snug::engine {
namespace {

constexpr int most = 15;

// The seconds of a pass, by its tokens.
using Cost = double (*)(int);

double resident(int tokens) { return 0.02 * std::max(1 + 0.12 * (tokens - 1), 0.45 * tokens); }
double compute_bound(int tokens) { return 0.02 * (0.1 + 0.9 * tokens); }
double paged(int tokens) { return 1 + 0.002 * tokens; }
double experts_on_disk(int tokens) { return 0.05 + 4 * (1 - std::pow(1 - 8.0 / 128, tokens)); }
double paged_as_long_as_resident_is_full(int /*tokens*/) { return resident(1 + most); }

constexpr std::array machines = {resident, compute_bound, paged, experts_on_disk};

struct Scene {
  Cost cost = resident;
  Cost later_cost = nullptr;  // from the middle of the answer on
  double rate = 0;            // at which the lookup's tokens are right
  double model_rate = 0;
  double model_share = 0;  // of a plain pass, for each of the draft model's; 0 if there is none
  int tokens = 1500;
};

class Simulation {
 public:
  Simulation(const Scene& scene, unsigned seed) : scene_(scene), noise_(seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < scene.tokens + most + 1; ++i) {
      text_right_.push_back(uniform(random) < scene.rate);
      model_right_.push_back(uniform(random) < scene.model_rate);
    }
  }

  // The time that the answer takes, without the noise.
  double seconds() && {
    while (done_ < scene_.tokens) pass();
    return seconds_;
  }

  // The same with the best of some fixed lengths, and with the draft model if there is one.
  double seconds_at_best_length() && {
    double least = scene_.tokens * scene_.cost(1);
    for (const int length : {1, 2, 3, 5, 9, most}) {
      int passes = 0;
      for (done_ = 0; done_ < scene_.tokens; ++passes) done_ += tokens_from(length, scene_.model_share > 0);
      least = std::min(least, passes * (scene_.cost(1 + length) + length * model_seconds(1)));
    }
    return least;
  }

 private:
  static double uniform(std::mt19937& random) { return static_cast<double>(random()) * 0x1p-32; }

  // Up to a fifth off, and one pass in thirty is held up for long.
  double spend(double seconds) {
    seconds_ += seconds;
    return seconds * (0.8 + 0.4 * uniform(noise_)) * (uniform(noise_) < 1.0 / 30 ? 2 + 4 * uniform(noise_) : 1);
  }

  Cost cost() const { return scene_.later_cost && 2 * done_ > scene_.tokens ? scene_.later_cost : scene_.cost; }

  double model_seconds(int tokens) const {
    return scene_.model_share * scene_.cost(1) * resident(tokens) / resident(1);
  }

  void ask_model() {
    drawn_.clear();
    const auto outlook = [&] { return Outlook{1, most, std::max(done_ + 1 - read_, 1), scene_.tokens - done_}; };
    while (drawn_.empty() ? policy_.calls_model(outlook(), text_) : policy_.draws_another(outlook(), drawn_)) {
      const int tokens = std::min(outlook().unread, 64);
      policy_.note_model_pass(tokens, spend(model_seconds(tokens)));
      read_ += tokens;
      if (read_ > done_) drawn_.push_back({Clue::Source::model, 6});
    }
  }

  int tokens_from(int drafted, bool by_model) const {
    int tokens = 1;
    while (tokens <= drafted && (by_model ? model_right_ : text_right_)[done_ + tokens - 1]) ++tokens;
    return tokens;
  }

  void score(std::span<const Clue> clues, const std::vector<char>& right, int tokens) {
    for (int i = 0; i < tokens && i < std::ssize(clues); ++i) {
      policy_.note_guess(clues[i], right[done_ + i]);
      if (!right[done_ + i]) return;
    }
  }

  void pass() {
    int matched = 1;
    while (matched <= done_ && matched < 32 && text_right_[done_ - matched]) ++matched;
    for (Clue& clue : text_) clue.strength = matched++;
    if (scene_.model_share > 0) ask_model();
    const bool by_model = !drawn_.empty() && policy_.expected_tokens(drawn_) > policy_.expected_tokens(text_);

    Offer offer{by_model ? drawn_ : text_};
    policy_.choose({&offer, 1}, most);
    policy_.note_pass(1 + offer.taken, spend(cost()(1 + offer.taken)));
    const int tokens = tokens_from(offer.taken, by_model);
    score(text_, text_right_, tokens);
    score(drawn_, model_right_, tokens);
    done_ += tokens;
    read_ = std::min(read_, done_);
  }

  Scene scene_;
  std::mt19937 noise_;
  std::vector<char> text_right_;
  std::vector<char> model_right_;
  std::vector<Clue> text_ = std::vector<Clue>(most);
  std::vector<Clue> drawn_;
  DraftPolicy policy_{most, 64};
  int done_ = 0;
  int read_ = 0;
  double seconds_ = 0;
};

double mean(const Scene& scene, double (Simulation::*run)() &&) {
  constexpr unsigned seeds = 6;
  double total = 0;
  for (unsigned seed = 1; seed <= seeds; ++seed) total += (Simulation(scene, seed).*run)();
  return total / seeds;
}

double seconds(const Scene& scene) { return mean(scene, &Simulation::seconds); }
double at_best_length(const Scene& scene) { return mean(scene, &Simulation::seconds_at_best_length); }
double plain_seconds(const Scene& scene) { return scene.tokens * scene.cost(1); }

TEST(DraftPolicy, HardlySlowsATextThatNeverRepeats) {
  for (const Cost cost : machines) {
    for (const int tokens : {100, 1500}) {
      for (const double rate : {0.0, 0.05}) {
        const Scene scene{.cost = cost, .rate = rate, .tokens = tokens};
        EXPECT_LT(seconds(scene) / plain_seconds(scene), 1.03) << cost(1) << " s, " << tokens << " tokens, " << rate;
      }
    }
  }
}

TEST(DraftPolicy, ComesNearTheBestFixedLength) {
  for (const Cost cost : machines) {
    for (const double rate : {0.3, 0.6, 0.9, 0.98}) {
      const Scene scene{.cost = cost, .rate = rate};
      EXPECT_LT(seconds(scene) / at_best_length(scene), 1.08) << cost(1) << " s, " << cost(16) << " s, " << rate;
    }
  }
}

TEST(DraftPolicy, FollowsAChangeOfCostsInMidAnswer) {
  for (const auto& [first, second] : {std::pair<Cost, Cost>(resident, paged),
                                      {compute_bound, paged},
                                      {paged, experts_on_disk},
                                      {paged_as_long_as_resident_is_full, resident},
                                      {paged_as_long_as_resident_is_full, compute_bound}}) {
    for (const double rate : {0.3, 0.8}) {
      const double best =
          (at_best_length({.cost = first, .rate = rate}) + at_best_length({.cost = second, .rate = rate})) / 2;
      EXPECT_LT(seconds({.cost = first, .later_cost = second, .rate = rate}) / best, 1.15)
          << first(1) << " s, then " << second(1) << " s, " << rate;
    }
  }
}

TEST(DraftPolicy, CountsTheDraftModelsTime) {
  for (const Cost cost : machines) {
    for (const double share : {0.02, 0.15, 0.8}) {
      for (const double rate : {0.0, 0.5, 0.85}) {
        const Scene scene{.cost = cost, .model_rate = rate, .model_share = share};
        EXPECT_LT(seconds(scene) / at_best_length(scene), rate == 0 ? 1.03 : 1.1)
            << cost(16) << " s, " << share << ", " << rate;
      }
    }
  }
}

TEST(DraftPolicy, PrefersTheTextWhereThatIsTheBetterBet) {
  const Scene text_alone{.cost = paged, .rate = 0.95};
  const Scene both{.cost = paged, .rate = 0.95, .model_rate = 0.7, .model_share = 0.1};
  EXPECT_LT(seconds(both) / seconds(text_alone), 1.08);
}

TEST(DraftPolicy, GivesAPassToTheLikeliestTokensOfAllSequences) {
  DraftPolicy policy(6, 0);
  for (int pass = 0; pass < 60; ++pass) policy.note_pass(1 + pass % 12, 1);
  const std::vector<Clue> sure(4, {Clue::Source::copy, 32});
  const std::vector<Clue> doubtful(4, {Clue::Source::match, 3});
  std::array<Offer, 3> offers = {Offer{doubtful}, Offer{}, Offer{sure}};
  policy.choose(offers, 6);
  EXPECT_EQ(offers[0].taken, 2);
  EXPECT_EQ(offers[1].taken, 0);
  EXPECT_EQ(offers[2].taken, 4);
}

}  // namespace
}  // namespace snug::engine
