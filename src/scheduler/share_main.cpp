#include "scheduler/share_main.h"

#include <cstdlib>

#include "engine/follower.h"
#include "models/models.h"
#include "os/memory.h"
#include "os/process.h"
#include "os/site.h"
#include "scheduler/cards.h"
#include "scheduler/child.h"
#include "scheduler/stock.h"
#include "scheduler/survey.h"

namespace snug::scheduler {
namespace {

constexpr std::chrono::milliseconds tending_pause(250);

class Outpost final : public Supplier {
 public:
  Outpost(os::Channel channel, std::filesystem::path (*find_store)())
      : line_(std::move(channel)), find_store_(find_store) {}

  void tell(const Word& word) override { line_.send(remote::Kind::word, 0, encode(word, buffer_)); }

  Word hear() override {
    for (;;) {
      if (const std::optional<remote::Letter> letter = line_.receive(os::Channel::forever)) {
        return decode_word(letter->body);
      }
      if (line_.ended()) std::_Exit(0);
    }
  }

  // Nothing is tidied first, since a driver that has failed may hang at the next call.
  [[noreturn]] void leave_after(const Loss& loss) {
    tell(loss);
    std::_Exit(1);
  }

  [[noreturn]] void serve() {
    for (;;) {
      const Word word = hear();
      if (std::holds_alternative<Greeting>(word)) tell(own_greeting());
      if (std::holds_alternative<Echo>(word)) tell(Echo{});
      if (const auto* survey = std::get_if<Survey>(&word)) tell(describe_host(*survey));
      if (const auto* load = std::get_if<LoadShare>(&word)) run_share(*load);
    }
  }

 private:
  std::filesystem::path store() const {
    try {
      return find_store_ != nullptr ? find_store_() : "";
    } catch (const Error&) {
      return {};  // a user without a home has none
    }
  }

  static Surveyed describe_host(const Survey& survey) {
    std::error_code ignored;
    const bool has_copy = std::filesystem::is_regular_file(survey.model_path, ignored);
    plan::Wishes wishes;
    if (!survey.wants_cards) wishes.devices.emplace();
    plan::Machine machine =
        read_machine(has_copy ? std::filesystem::path(survey.model_path) : kept_shares_folder(), {}, wishes);
    const plan::Site site = read_site(machine.host);
    return {os::host_name(), std::move(machine), site};
  }

  // Only a card that has been shown the model can tell which of its stages it cannot run.
  plan::Plan checked_plan(plan::Share share, const ModelFiles& headers) {
    if (std::ranges::count(share.plan.devices, plan::DeviceKind::gpu, &plan::DevicePlan::kind) == 0) return share.plan;
    const graph::Graph model = models::build_graph(open_again(headers).header);
    Cards cards([this](std::string_view sentence) { tell(Notice{std::string(sentence)}); });
    std::vector<plan::Gpu> found = cards.read(headers, share.wishes, {});
    plan::Plan plan = share.plan;
    while (cards.check(plan, headers, found)) {
      for (plan::Gpu& card : share.machine.gpus) {
        const auto same = std::ranges::find(found, card.id, &plan::Gpu::id);
        if (same == found.end() || same->ceiling == Bytes{0}) card.ceiling = 0;
        if (same != found.end()) card.unsupported_stages = same->unsupported_stages;
      }
      plan = plan::plan_share_again(model, share);
    }
    return plan;
  }

  [[noreturn]] void run_share(const LoadShare& load) {
    Stock stock = take_stock(load, store(), *this);
    tell(Stocked{});
    const plan::Plan plan = checked_plan(load.share, stock.headers);
    os::trim_heap();
    engine::Follower follower(stock.share, std::move(stock.files), plan,
                              [this](std::string_view step, std::uint64_t done, std::uint64_t total) {
                                tell(Loading{std::string(step), done, total});
                              });
    tell(Loaded{});
    while (!line_.ended()) {
      const std::optional<remote::Letter> letter = line_.receive(tending_pause);
      if (!letter) {
        follower.tend();
        continue;
      }
      const std::string_view parcel = follower.pass(letter->body);
      if (follower.had_tokens() || load.next_rank != 0) line_.send(remote::Kind::parcel, load.next_rank, parcel);
    }
    std::_Exit(0);
  }

  remote::Line line_;
  std::filesystem::path (*find_store_)();
  std::string buffer_;
};

[[noreturn]] void keep_outpost(Outpost& outpost) {
  gpu::on_fatal_error([&](const backends::DeviceError& error, bool about_memory) {
    outpost.leave_after({about_memory ? Cause::card : Cause::crashed, error.device(), error.held(), error.what()});
  });
  try {
    outpost.serve();
  } catch (const backends::DeviceError& error) {
    outpost.leave_after({Cause::card, error.device(), error.held(), error.what()});
  } catch (const Error& error) {
    const Cause cause = error.failure() == Failure::memory ? Cause::refused : Cause::lost;
    outpost.leave_after({cause, "", os::peak_resident_bytes(), error.what()});
  } catch (const std::bad_alloc&) {
    outpost.leave_after({Cause::refused, "", os::peak_resident_bytes(), "the system refused memory to its process"});
  } catch (const std::exception& error) {
    outpost.leave_after({Cause::lost, "", 0, error.what()});
  }
}

}  // namespace

int share_main(std::filesystem::path (*find_store)()) {
  return serve_parent("snug-share", [&](os::Channel channel) -> int {
    Outpost outpost(std::move(channel), find_store);
    keep_outpost(outpost);
  });
}

}  // namespace snug::scheduler
