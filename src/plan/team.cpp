#include "plan/team.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "graph/attention.h"
#include "graph/state.h"
#include "graph/vision.h"
#include "plan/needs.h"

namespace snug::plan {
namespace {

constexpr double usual_prompt_tokens = 1024;
constexpr double usual_answer_tokens = 512;
constexpr double usual_parcels = 12;  // of that prompt

// What one more host must save of a usual request's time, and may add to a token's.
constexpr double least_saving = 0.03;
constexpr double most_slowing = 0.05;

constexpr double handing_seconds = 200e-6;  // for a worker and its rank to notice a message, at both ends

// Copies of the parcels on their way, in a worker and its rank.
constexpr Bytes waiting_parcels = 12;

Bytes token_bytes(const graph::Graph& model) { return sizeof(float) * model[graph::entry_of(model)].width; }

int image_tokens(const graph::Graph& model, const Wishes& wishes) {
  return model.vision && model.vision->seen_whole && wishes.images ? model.vision->most_tokens : 0;
}

// The leader's page table decides for all hosts, so its layers must have every kind of cache that the model has.
int least_own_layers(const graph::Graph& model) {
  bool lacks_window = graph::window_of(model) > 0;
  bool lacks_states = graph::is_recurrent(model);
  std::size_t stage = model.stages.size() - 1;
  do {
    const graph::Attention* attention = graph::attention_of(model, model.stages[--stage]);
    lacks_window = lacks_window && (attention == nullptr || attention->window == 0);
    lacks_states = lacks_states && !graph::is_recurrent(model, model.stages[stage]);
  } while (lacks_window || lacks_states);
  return model.layers - model.stages[stage].layer;
}

// Flags name the leader's cards. Another host uses those of them that it has.
Wishes wishes_for_peer(Wishes wishes, const Machine& machine) {
  wishes.draft = nullptr;
  wishes.draft_tokens = 0;
  if (wishes.gpu_memory.size() > 1) wishes.gpu_memory = {std::ranges::min(wishes.gpu_memory)};
  if (wishes.devices) std::erase_if(*wishes.devices, [&](const std::string& name) { return !has_card(machine, name); });
  return wishes;
}

Machine for_layers(Machine machine, const graph::Graph& model, graph::Layers layers) {
  const std::size_t first = graph::stage_of_layer(model, layers.first);
  const std::size_t end = layers.end == model.layers ? model.stages.size() : graph::stage_of_layer(model, layers.end);
  for (Gpu& gpu : machine.gpus) {
    std::erase_if(gpu.unsupported_stages, [&](std::size_t stage) { return stage < first || stage >= end; });
    for (std::size_t& stage : gpu.unsupported_stages) stage -= first - 1;
  }
  return machine;
}

// The head is left out, since few of a prompt's tokens reach it.
double prompt_token_seconds(const Problem& problem, const Placement& placement, int neighbours) {
  const Host& host = problem.machine.host;
  const double cores = std::min<double>(problem.threads, static_cast<double>(host.cores) / neighbours);
  double seconds = 0;
  for (std::size_t stage = 1; stage + 1 < problem.model.stages.size(); ++stage) {
    const Load& load = problem.sizes.of_stage(stage);
    const double bytes =
        static_cast<double>(load.dense) + static_cast<double>(load.experts) * problem.sizes.used_experts_share();
    const int card = placement.arrangement.card_of[stage];
    const double rate = card == on_host ? batch_multiply_adds_per_second(problem.sizes, host, cores)
                                        : batch_multiply_adds_per_second(problem.cards[card].gpu);
    seconds += bytes / problem.sizes.bytes_per_weight() / rate;
  }
  const auto streamed = static_cast<double>(left_of(placement.arrangement.host.multiplied(), placement.share.resident));
  return std::max(seconds, streamed / problem.speed.disk_bytes_per_second() / usual_parcel_tokens);
}

// Of one member, or of a team.
struct Pace {
  Bytes shortfall = 0;
  double token = 0;   // seconds for one of an answer
  double prompt = 0;  // and for one of a prompt

  double request() const { return usual_answer_tokens * token + usual_prompt_tokens * prompt; }
  bool operator<(const Pace& other) const {
    return std::pair(shortfall, request()) < std::pair(other.shortfall, other.request());
  }
};

// An answer's token waits for each host in turn, and a prompt for the slowest. A high norm stands in for that one's
// time, so that relieving one of two equally slow hosts counts too.
Pace together(const std::vector<Pace>& paces) {
  constexpr double order = 16;
  Pace whole;
  double powers = 0;
  for (const Pace& pace : paces) {
    whole = {whole.shortfall + pace.shortfall, whole.token + pace.token, whole.prompt + pace.prompt};
    powers += std::pow(pace.prompt, order);
  }
  whole.prompt = std::lerp(std::pow(powers, 1 / order), whole.prompt, 1 / usual_parcels);
  return whole;
}

class TeamSearch {
 public:
  TeamSearch(const graph::Graph& model, const Machine& machine, const Wishes& wishes, int context)
      : model_(model), machine_(machine), wishes_(wishes), context_(context), least_own_(least_own_layers(model)) {}

  Team run() {
    Team team{.left_out = machine_.peers->absent, .context = context_};
    const std::vector<const Peer*> usable = fastest_first(team.left_out);
    const Candidate best = machine_.peers->even_shares ? cut(usable) : best_of(usable);
    for (const Peer* peer : usable) {
      if (std::ranges::count(best.members, peer, &Member::peer) > 0) continue;
      team.left_out.push_back({peer->contact.name, "it would slow the run down, or gain it next to nothing"});
    }
    team.members = best.members;
    team.fits = best.pace.shortfall == 0;
    return team;
  }

 private:
  struct Candidate {
    std::vector<Member> members;
    Pace pace;

    bool is_worth_more_hosts_than(const Candidate& other) const {
      if (pace.shortfall > 0 || other.pace.shortfall > 0) return pace.shortfall < other.pace.shortfall;
      return pace.request() < (1 - least_saving) * other.pace.request() &&
             pace.token <= (1 + most_slowing) * other.pace.token;
    }
  };

  std::vector<const Peer*> fastest_first(std::vector<LeftOut>& left_out) {
    std::vector<std::pair<double, const Peer*>> timed;
    const int layers = std::max(model_.layers / 16, 1);
    for (const Peer& peer : machine_.peers->others) {
      const Member member = members_of({&peer}).front();
      if (const Bytes shortfall = pace_of(member, {0, 1}).shortfall; shortfall > 0) {
        left_out.push_back({peer.contact.name, fmt::format("it lacks {} for even one layer", format_bytes(shortfall))});
      } else {
        timed.emplace_back(machine_.peers->even_shares ? 0 : pace_of(member, {0, layers}).token, &peer);
      }
    }
    std::ranges::stable_sort(timed, {}, &decltype(timed)::value_type::first);
    std::vector<const Peer*> peers;
    for (const auto& [seconds, peer] : timed) {
      if (std::ssize(peers) < model_.layers - least_own_) {
        peers.push_back(peer);
      } else {
        left_out.push_back({peer->contact.name, "the model has no layer left for it"});
      }
    }
    return peers;
  }

  // The hosts join one by one, and then each must show that it is missed.
  Candidate best_of(const std::vector<const Peer*>& usable) {
    std::vector<const Peer*> chosen;
    Candidate best = cut(chosen);
    for (auto end = usable.begin(); end != usable.end();) {
      const std::vector<const Peer*> more(usable.begin(), ++end);
      if (Candidate larger = cut(more); larger.is_worth_more_hosts_than(best))
        std::tie(chosen, best) = std::pair(more, larger);
    }
    for (std::size_t index = chosen.size(); index-- > 0 && chosen.size() > 1;) {
      std::vector<const Peer*> fewer = chosen;
      std::erase(fewer, chosen[index]);
      if (Candidate smaller = cut(fewer); !best.is_worth_more_hosts_than(smaller)) {
        std::tie(chosen, best) = std::pair(fewer, smaller);
      }
    }
    return best;
  }

  const Site& site_of(const Member& member) const {
    return member.peer != nullptr ? member.peer->site : machine_.peers->own;
  }

  // Ranks on one host get equal parts of its memory, and the last of them that has cards keeps those.
  void share_site(Member& member, std::vector<Member>& members) const {
    const Site& site = site_of(member);
    if (site.system.empty()) return;
    int under_limit = 0;
    member.neighbours = 0;
    for (const Member& other : members) {
      if (site_of(other).system != site.system) continue;
      ++member.neighbours;
      if (site_of(other).limit == site.limit) ++under_limit;
      if (&other > &member && !other.machine.gpus.empty()) member.machine.gpus.clear();
    }
    if (member.neighbours == 1) return;
    Host& host = member.machine.host;
    const Bytes part = std::min(host.available / under_limit, site.available / member.neighbours);
    if (part < host.available) host.limited_by += ", which it shares with other ranks";
    host.available = std::min(host.available, part);
  }

  Bytes allowance_of(const Member& member) const {
    const Bytes parcels = waiting_parcels * std::max(usual_parcel_tokens, image_tokens(model_, wishes_));
    const Bytes on_the_way = mpi_bytes + parcels * token_bytes(model_);
    if (member.peer != nullptr) return on_the_way;
    // The results of a pass's parcels are gathered.
    const graph::BatchLimits limits{most_causal_batch, wishes_.parallel + wishes_.draft_tokens};
    const auto bytes_of = [&](graph::ValueId id) {
      return sizeof(float) * model_[id].width * most_rows(model_[id], limits);
    };
    return on_the_way + bytes_of(model_.logits) + bytes_of(model_.pooled);
  }

  std::vector<Member> members_of(const std::vector<const Peer*>& peers) const {
    std::vector<Member> members;
    members.reserve(peers.size() + 1);
    for (const Peer* peer : peers) members.push_back({peer, peer->machine});
    members.push_back({nullptr, {machine_.host, machine_.disk, machine_.gpus}, wishes_});
    if (peers.empty()) return members;
    for (Member& member : members) {
      share_site(member, members);
      if (member.peer != nullptr) member.wishes = wishes_for_peer(wishes_, member.machine);
      member.wishes.least_batch_tokens = member.peer != nullptr ? image_tokens(model_, wishes_) : 0;
      member.allowance = allowance_of(member);
      member.machine.host.available = left_of(member.machine.host.available, member.allowance);
      if (member.wishes.memory) member.wishes.memory = left_of(*member.wishes.memory, member.allowance);
    }
    return members;
  }

  Pace pace_of(Member member, graph::Layers layers) {
    const std::tuple key(member.peer, member.machine.host.available, member.neighbours, layers.first, layers.end);
    if (const auto known = paces_.find(key); known != paces_.end()) return known->second;
    member.layers = layers;
    const SharePuzzle puzzle(model_, member);
    const Placement placement = place(puzzle.problem, puzzle.budget.bytes, extent_of(context_));
    Pace pace{placement.share.shortfall, placement.seconds + hop_seconds(model_, member),
              prompt_token_seconds(puzzle.problem, placement, member.neighbours)};
    if (member.peer != nullptr) {
      const auto bytes = static_cast<double>(token_bytes(model_));
      pace.prompt = std::max(pace.prompt, bytes / member.peer->link.bytes_per_second);
    }
    return paces_[key] = pace;
  }

  int least_layers(const Member& member) const { return member.peer != nullptr ? 1 : least_own_; }

  // In proportion to the members' memory.
  std::vector<int> first_counts(const std::vector<Member>& members) const {
    std::vector<int> counts;
    std::vector<double> rooms;
    for (const Member& member : members) {
      Bytes room = host_budget(member.machine.host, member.wishes.memory).bytes + 1;
      for (const Card& card : choose_cards(member.machine, member.wishes)) room += card.budget.bytes;
      counts.push_back(least_layers(member));
      rooms.push_back(machine_.peers->even_shares ? 1 : static_cast<double>(room));
    }
    for (int left = model_.layers - std::reduce(counts.begin(), counts.end()); left > 0; --left) {
      std::size_t emptiest = 0;
      for (std::size_t index = 1; index < counts.size(); ++index) {
        if ((counts[index] + 1) / rooms[index] < (counts[emptiest] + 1) / rooms[emptiest]) emptiest = index;
      }
      ++counts[emptiest];
    }
    return counts;
  }

  std::vector<Pace> assign(std::vector<Member>& members, const std::vector<int>& counts) {
    std::vector<Pace> paces;
    for (int first = 0; Member & member : members) {
      member.layers = {first, first + counts[paces.size()]};
      first = member.layers.end;
      paces.push_back(pace_of(member, member.layers));
    }
    return paces;
  }

  // With so many layers more, taken from a neighbour or given to one.
  std::optional<Pace> pace_with(const Member& member, int more) {
    const int count = member.layers.count() + more;
    if (count < least_layers(member) || count >= model_.layers) return std::nullopt;
    const int end = member.peer != nullptr ? std::min(member.layers.first + count, model_.layers - 1) : model_.layers;
    return pace_of(member, {end - count, end});
  }

  // Moves `step` layers between the two members for whom that looks best. The layers of those in between shift, and
  // not all layers are alike, so the result is checked.
  bool improve(std::vector<Member>& members, std::vector<int>& counts, int step) {
    const std::vector<Pace> now = assign(members, counts);
    Pace best = together(now);
    std::vector<int> moved = counts;
    for (std::size_t giver = 0; giver < members.size(); ++giver) {
      const std::optional<Pace> relieved = pace_with(members[giver], -step);
      for (std::size_t taker = 0; relieved && taker < members.size(); ++taker) {
        const std::optional<Pace> burdened = taker == giver ? std::nullopt : pace_with(members[taker], step);
        if (!burdened) continue;
        std::vector<Pace> paces = now;
        paces[giver] = *relieved;
        paces[taker] = *burdened;
        if (!(together(paces) < best)) continue;
        best = together(paces);
        moved = counts;
        moved[giver] -= step;
        moved[taker] += step;
      }
    }
    if (!(together(assign(members, moved)) < together(now))) return false;
    counts = moved;
    return true;
  }

  Candidate cut(const std::vector<const Peer*>& peers) {
    std::vector<Member> members = members_of(peers);
    std::vector<int> counts = first_counts(members);
    const int first_step = machine_.peers->even_shares ? 0 : std::max(model_.layers / 8, 1);
    for (int step = first_step; step > 0 && !peers.empty();) {
      if (!improve(members, counts, step)) step /= 2;
    }
    const Pace pace = together(assign(members, counts));
    return {std::move(members), pace};
  }

  const graph::Graph& model_;
  const Machine& machine_;
  const Wishes& wishes_;
  int context_;
  int least_own_;
  std::map<std::tuple<const Peer*, Bytes, int, int, int>, Pace> paces_;
};

}  // namespace

SharePuzzle::SharePuzzle(const graph::Graph& model, const Member& member)
    : graph(graph::share_of(model, member.layers)),
      machine(for_layers(member.machine, model, member.layers)),
      wishes(member.wishes),
      budget(host_budget(machine.host, wishes.memory)),
      problem(graph, machine, wishes) {}

double hop_seconds(const graph::Graph& model, const Member& member) {
  if (member.layers.count() == model.layers) return 0;
  const Link link = member.peer != nullptr ? member.peer->link : Link();
  return handing_seconds + link.seconds + static_cast<double>(token_bytes(model)) / link.bytes_per_second;
}

Team choose_team(const graph::Graph& model, const Machine& machine, const Wishes& wishes, int context) {
  return TeamSearch(model, machine, wishes, context).run();
}

}  // namespace snug::plan
