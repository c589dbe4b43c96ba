#include "scheduler/survey.h"

#include <algorithm>
#include <cstdlib>
#include <list>

#include "os/host_facts.h"
#include "os/site.h"
#include "plan/budget.h"
#include "scheduler/words.h"

namespace snug::scheduler {
namespace {

// Each host gets a job of its own, since one that is down would keep a common job from starting.
constexpr std::size_t jobs_at_once = 8;

constexpr Bytes ballast_bytes = MiB;

class Interview {
 public:
  Interview(remote::Job& job, int rank, int patience_seconds)
      : job_(job), rank_(rank), patience_seconds_(patience_seconds) {}

  template <class Reply>
  Reply ask(const Word& question) {
    job_.send(remote::Kind::word, rank_, encode(question, buffer_));
    for (;;) {
      const std::optional<remote::Letter> letter = job_.receive();
      if (!letter || letter->rank != rank_) continue;
      if (const std::optional<Loss> loss = loss_in(*letter, patience_seconds_)) throw remote::JobLost(loss->message);
      return std::get<Reply>(decode_word(letter->body));
    }
  }

  plan::Link time_link() {
    const double round_trip = least_seconds(Echo{}, 5);
    const double laden = least_seconds(Echo{std::string(ballast_bytes, '\0')}, 3);
    return {ballast_bytes / std::max(laden - round_trip, laden / 2), round_trip / 2};
  }

 private:
  double least_seconds(const Word& echo, int tries) {
    std::chrono::duration<double> least = std::chrono::hours(1);
    for (; tries > 0; --tries) {
      const auto start = std::chrono::steady_clock::now();
      ask<Echo>(echo);
      least = std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - start);
    }
    return least.count();
  }

  remote::Job& job_;
  int rank_;
  int patience_seconds_;
  std::string buffer_;
};

class Surveyor {
 public:
  Surveyor(const ModelFiles& files, const plan::Wishes& wishes, const Ceilings& ceilings, plan::Peers& peers)
      : survey_{files.paths.empty() ? "" : std::filesystem::absolute(largest_part(files)).string(),
                wishes.gpu_layers != 0 && !(wishes.devices && wishes.devices->empty())},
        patience_(wishes.hosts.patience_seconds),
        ceilings_(ceilings),
        peers_(peers) {}

  void ask_ranks(const std::string& gateway) {
    remote::Job job(gateway, patience_);
    while (!job.ready()) {
    }
    if (job.ranks() > plan::max_hosts) {
      fail(Failure::usage, "the job has {} ranks, and the limit is {}", job.ranks(), plan::max_hosts);
    }
    for (int rank = 1; rank < job.ranks(); ++rank) interview(job, {.name = fmt::format("rank {}", rank), .rank = rank});
  }

  void ask_addresses(std::vector<std::string> addresses) {
    if (const auto own = std::ranges::find_if(addresses, os::is_this_host); own != addresses.end())
      addresses.erase(own);
    std::vector<plan::Contact> contacts;
    for (std::size_t index = 0; const std::string& name : plan::distinct_names(addresses)) {
      if (!is_ruled_out(name)) contacts.push_back({name, addresses[index], 1});
      ++index;
    }
    for (std::size_t first = 0; first < contacts.size(); first += jobs_at_once) {
      ask_together(std::span(contacts).subspan(first, std::min(jobs_at_once, contacts.size() - first)));
    }
  }

 private:
  // They start together, and are asked in turn, since their measurements might disturb each other.
  void ask_together(std::span<const plan::Contact> contacts) {
    std::list<remote::Job> jobs;
    for (const plan::Contact& contact : contacts) jobs.emplace_back(std::span(&contact.address, 1), patience_);
    std::vector<std::optional<std::string>> faults(contacts.size());
    for (bool waiting = true; std::exchange(waiting, false);) {
      for (auto fault = faults.begin(); remote::Job & job : jobs) {
        try {
          waiting = (!*fault && !job.ready()) || waiting;
        } catch (const remote::JobLost& lost) {
          *fault = lost.what();
        }
        ++fault;
      }
    }
    for (std::size_t index = 0; remote::Job & job : jobs) {
      if (faults[index]) {
        peers_.absent.push_back({contacts[index].name, *faults[index]});
      } else {
        interview(job, contacts[index]);
      }
      job.hang_up();
      ++index;
    }
  }

  bool is_ruled_out(const std::string& name) {
    const auto found = ceilings_.others.find(name);
    if (found == ceilings_.others.end() || !found->second.lost) return false;
    peers_.absent.push_back({name, "it has failed since the model was loaded"});
    return true;
  }

  void apply_ceilings(plan::Peer& peer) const {
    const auto found = ceilings_.others.find(peer.contact.name);
    if (found == ceilings_.others.end()) return;
    const auto& [lost, of_host, of_cards] = found->second;
    plan::Host& host = peer.machine.host;
    if (of_host && plan::limit_covering(of_host->bytes) < host.available) host = under_ceiling(host, of_host->bytes);
    for (plan::Gpu& card : peer.machine.gpus) {
      if (of_cards.contains(card.id)) card.ceiling = of_cards.at(card.id).bytes;
    }
  }

  void interview(remote::Job& job, plan::Contact contact) {
    try {
      Interview host(job, contact.rank, static_cast<int>(patience_.count()));
      if (const auto [build] = host.ask<Greeting>(own_greeting()); build != own_greeting().build) {
        throw remote::JobLost(fmt::format("it has {}, and this host has {}", build, own_greeting().build));
      }
      auto [host_name, machine, site] = host.ask<Surveyed>(survey_);
      if (contact.address.empty()) contact.name = fmt::format("{} ({})", host_name, contact.name);
      if (is_ruled_out(contact.name)) return;
      peers_.others.push_back({contact, std::move(machine), host.time_link(), std::move(site)});
      apply_ceilings(peers_.others.back());
    } catch (const remote::JobLost& lost) {
      peers_.absent.push_back({contact.name, lost.what()});
    }
  }

  Survey survey_;
  std::chrono::seconds patience_;
  const Ceilings& ceilings_;
  plan::Peers& peers_;
};

// A reading varies by more than like machines differ, and believing it would cut their shares unevenly.
void take_close_speeds_as_equal(plan::Host& host, const plan::Host& own) {
  constexpr double noise = 1.25;
  for (const auto speed : {&plan::Host::bytes_per_second, &plan::Host::multiply_adds_per_second}) {
    if (host.*speed < noise * own.*speed && own.*speed < noise * host.*speed) host.*speed = own.*speed;
  }
}

}  // namespace

plan::Site read_site(const plan::Host& host) {
  const std::string boot = os::boot_id();
  const Bytes free = os::machine_available_memory();
  // Containers all call their limit "this container", and each has a name of its own.
  return {boot.empty() ? os::host_name() : boot, host.limited_by + os::host_name(), std::max(free, host.available)};
}

std::shared_ptr<const plan::Peers> survey_hosts(const plan::Host& own, const ModelFiles& files,
                                                const plan::Wishes& wishes, const Ceilings& ceilings) {
  auto peers = std::make_shared<plan::Peers>();
  peers->own = read_site(own);
  peers->even_shares = std::getenv("SNUG_TEST_EVEN_SHARES") != nullptr;
  Surveyor surveyor(files, wishes, ceilings, *peers);
  if (wishes.hosts.gateway.empty()) {
    surveyor.ask_addresses(wishes.hosts.addresses);
  } else {
    surveyor.ask_ranks(wishes.hosts.gateway);
  }
  for (plan::Peer& peer : peers->others) take_close_speeds_as_equal(peer.machine.host, own);
  return peers;
}

}  // namespace snug::scheduler
