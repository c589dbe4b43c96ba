#include "scheduler/guests.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/page_table.h"

namespace snug::scheduler {
namespace {

using Stage = Guest::Stage;

// Long enough for a caller to submit its next request.
constexpr std::chrono::seconds pause_before_resting(1);

// A job asks for room in steps of so many tokens, and at least a step ahead.
constexpr int growth_tokens = 256;

int end_tokens_of(const engine::Request& request) {
  return static_cast<int>(request.prompt.size()) + (request.output == engine::Output::answer ? *request.max_tokens : 0);
}

}  // namespace

bool Guest::is_open(engine::RequestId id, JobId job) const {
  const auto found = open.find(id);
  return found != open.end() && found->second == job;
}

std::optional<Guest::Delivery> Guest::take_delivery() {
  while (!deliveries.empty()) {
    Delivery delivery = std::move(deliveries.front());
    deliveries.pop_front();
    if (!is_open(delivery.event.id, delivery.job)) continue;
    if (delivery.error || delivery.event.finish) open.erase(delivery.event.id);
    return delivery;
  }
  return std::nullopt;
}

int Guests::Job::cache_tokens() const {
  return round_up(std::min(end_tokens, round_up(tokens, growth_tokens) + growth_tokens), backends::page_tokens);
}

std::vector<Guest*> Guests::in(Stage stage) const {
  std::vector<Guest*> found;
  std::ranges::copy_if(guests_, std::back_inserter(found), [&](const Guest* guest) { return guest->stage == stage; });
  return found;
}

void Guests::remove(Guest& guest, std::exception_ptr error) {
  for (auto job = jobs_.begin(); job != jobs_.end();) job = job->second.guest == &guest ? cancel_job(job) : ++job;
  std::erase(guests_, &guest);
  guest.stage = Stage::gone;
  guest.error = std::move(error);
  guest.changed.notify_one();
}

void Guests::remove_those_at_work(const std::exception_ptr& error) {
  for (;;) {
    const auto sent = std::ranges::find_if(jobs_, [](const auto& job) { return !job.second.unsent; });
    if (sent == jobs_.end()) return;
    remove(*sent->second.guest, error);
  }
}

void Guests::find_resting(Clock::time_point now) {
  for (Guest* guest : in(Stage::active)) {
    const bool has_work = guest->jobs > 0 || !guest->submitted.empty();
    if (!has_work && now >= guest->last_busy + pause_before_resting) guest->stage = Stage::resting;
  }
}

void Guests::submit(Guest& guest, engine::Request request) {
  const auto prompt_tokens = std::ssize(request.prompt);
  if (!guest.open.try_emplace(request.id, ++last_job_).second) {
    fail(Failure::usage, "request {} is already running", request.id);
  }
  if (prompt_tokens > guest.context) {
    const Error error(Failure::usage,
                      fmt::format("the prompt has {} tokens, and the context holds {}", prompt_tokens, guest.context));
    guest.deliveries.push_back(
        {last_job_, {.id = request.id}, std::make_exception_ptr(RequestError(request.id, error))});
    return;
  }
  const int room = guest.context - static_cast<int>(prompt_tokens);
  request.max_tokens = std::min(request.max_tokens.value_or(room), room);
  guest.submitted.push_back({last_job_, std::move(request)});
  if (guest.stage == Stage::resting) guest.stage = Stage::waiting;
}

void Guests::cancel(Guest& guest, engine::RequestId id) {
  const auto node = guest.open.extract(id);
  if (!node) return;
  if (const auto job = jobs_.find(node.mapped()); job != jobs_.end()) cancel_job(job);
}

// The engine has room for a whole context in each sequence. Jobs that end with their prompts are over so soon that a
// second batch of them should be there when it is ready.
bool Guests::has_room(const plan::Plan& plan, const engine::Request& request) const {
  if (jobs() < plan.parallel) return true;
  if (request.output == engine::Output::answer || jobs() >= 2 * plan.parallel) return false;
  std::int64_t tokens = end_tokens_of(request);
  for (const auto& [id, job] : jobs_) tokens += job.end_tokens;
  return tokens <= std::int64_t{plan.parallel} * plan.context;
}

Guest* Guests::next_to_serve() {
  Guest* best = nullptr;
  for (Guest* guest : guests_) {
    if (guest->stage != Stage::active) continue;
    std::deque<Guest::Submitted>& queue = guest->submitted;
    while (!queue.empty() && !guest->is_open(queue.front().request.id, queue.front().job)) queue.pop_front();
    if (!queue.empty() && (best == nullptr || guest->jobs < best->jobs)) best = guest;
  }
  return best;
}

bool Guests::pick_jobs(const plan::Plan& plan) {
  for (bool any = false;; any = true) {
    Guest* guest = next_to_serve();
    if (guest == nullptr || !has_room(plan, guest->submitted.front().request)) return any;
    auto [id, request] = std::move(guest->submitted.front());
    guest->submitted.pop_front();
    const int tokens = static_cast<int>(request.prompt.size());
    Job job{guest, std::exchange(request.id, id), tokens, end_tokens_of(request)};
    job.unsent = {std::move(request), tokens};
    jobs_.emplace(id, std::move(job));
    ++guest->jobs;
  }
}

int Guests::cache_tokens(const plan::Plan& plan) const {
  std::int64_t tokens = 0;
  for (const auto& [id, job] : jobs_) tokens += job.cache_tokens();
  return static_cast<int>(std::min<std::int64_t>(std::max<std::int64_t>(tokens, growth_tokens), plan.kv_tokens));
}

void Guests::send_cancellations(Worker& worker) {
  for (const JobId id : std::exchange(cancelled_, {})) worker.cancel(id);
}

void Guests::send_jobs(Worker& worker) {
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    auto& [id, job] = *next++;
    if (!job.unsent) continue;
    try {
      worker.resume(*std::exchange(job.unsent, std::nullopt));
    } catch (const Error& error) {
      fail_job(id, error);
    }
  }
}

void Guests::withdraw_jobs(Worker& worker) {
  for (Unfinished& request : worker.withdraw()) {
    if (const auto job = jobs_.find(request.rest.id); job != jobs_.end()) job->second.unsent = std::move(request);
  }
}

Guests::Jobs::iterator Guests::end_job(Jobs::iterator job) {
  --job->second.guest->jobs;
  job->second.guest->last_busy = Clock::now();
  return jobs_.erase(job);
}

Guests::Jobs::iterator Guests::cancel_job(Jobs::iterator job) {
  if (!job->second.unsent) cancelled_.push_back(job->first);
  return end_job(job);
}

bool Guests::deliver(Event event) {
  const auto found = jobs_.find(event.id);
  if (found == jobs_.end()) return false;
  Job& job = found->second;
  const int room = job.cache_tokens();
  const bool finished = event.finish.has_value();
  if (event.token) ++job.tokens;
  event.id = job.callers_id;
  job.guest->deliveries.push_back({found->first, std::move(event)});
  job.guest->changed.notify_one();
  if (!finished) return job.cache_tokens() != room;
  end_job(found);
  return true;
}

void Guests::fail_job(JobId id, const Error& error) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  const Job& job = found->second;
  job.guest->deliveries.push_back(
      {id, {.id = job.callers_id}, std::make_exception_ptr(RequestError(job.callers_id, error))});
  job.guest->changed.notify_one();
  end_job(found);
}

}  // namespace snug::scheduler
