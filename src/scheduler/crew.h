// The other hosts of a spread model, as the leader's worker has them.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>

#include "engine/parcel.h"
#include "scheduler/words.h"

namespace snug::scheduler {

class HostLost : public std::runtime_error {
 public:
  explicit HostLost(const Loss& loss) : std::runtime_error(loss.message), loss_(std::make_shared<Loss>(loss)) {}
  const Loss& loss() const { return *loss_; }

 private:
  std::shared_ptr<const Loss> loss_;
};

// Every function may throw HostLost or remote::JobLost.
class Crew final : public engine::Circuit {
 public:
  // Gets reports of progress, and notices.
  using Tell = std::function<void(const Report&)>;

  // Starts the job, and returns when each host has its share on disk and is loading it.
  Crew(const gguf::ModelFile& model, const plan::Plan& plan, Tell tell);

  void await_loads();

  void send(std::string_view parcel) override;
  std::string_view receive() override;
  void check() override;

 private:
  std::optional<remote::Letter> next(bool wait);
  const plan::Share* share_at(int rank) const;
  int rank_of(std::size_t share) const;
  void answer(int rank, const Word& word, std::span<const os::InputFile> files);
  void serve_until(const std::size_t& count, std::span<const os::InputFile> files);

  std::shared_ptr<const plan::Spread> spread_;
  Tell tell_;
  std::optional<remote::Job> job_;
  std::string buffer_;
  Bytes weights_ = 0;  // of all the other hosts
  Bytes checked_ = 0;
  Bytes sent_ = 0;
  std::map<int, Bytes> read_;  // by rank
  std::size_t stocked_ = 0;
  std::size_t loaded_ = 0;
};

}  // namespace snug::scheduler
