#include "scheduler/crew.h"

#include <algorithm>

#include "scheduler/digest.h"

namespace snug::scheduler {
namespace {

// Up to each file's first tensor.
std::vector<Bytes> header_bytes_of(const gguf::ModelFile& model) {
  std::vector<Bytes> sizes(model.parts.size());
  std::ranges::transform(model.parts, sizes.begin(), &os::InputFile::size);
  const auto ends_at = [&](const gguf::Tensor& tensor) {
    sizes[tensor.part] = std::min(sizes[tensor.part], tensor.offset);
  };
  std::ranges::for_each(model.header.tensors, ends_at);
  for (const gguf::Adapter& adapter : model.header.adapters) {
    std::ranges::for_each(adapter.norms, ends_at);
    std::ranges::for_each(adapter.changes, ends_at, &gguf::LowRank::a);
    std::ranges::for_each(adapter.changes, ends_at, &gguf::LowRank::b);
  }
  return sizes;
}

}  // namespace

Crew::Crew(const gguf::ModelFile& model, const plan::Plan& plan, Tell tell)
    : spread_(plan.spread), tell_(std::move(tell)) {
  const std::vector<plan::Share>& shares = spread_->shares;
  std::vector<std::string> addresses;
  for (const plan::Share& share : shares) {
    addresses.push_back(share.contact.address);
    for (const plan::DevicePlan& device : share.plan.devices) weights_ += device.weights;
  }
  const std::chrono::seconds patience(spread_->hosts.patience_seconds);
  if (spread_->hosts.gateway.empty()) {
    job_.emplace(addresses, patience);
  } else {
    job_.emplace(spread_->hosts.gateway, patience);
  }
  while (!job_->ready()) {
  }

  LoadShare load{.model = files_of(model), .header_bytes = header_bytes_of(model)};
  for (std::string& path : load.model.paths) path = std::filesystem::absolute(path).string();
  for (std::size_t index = 0; index < shares.size(); ++index) {
    load.share = shares[index];
    load.next_rank = index + 1 < shares.size() ? rank_of(index + 1) : 0;
    job_->send(remote::Kind::word, rank_of(index), encode(load, buffer_));
  }
  serve_until(stocked_, model.parts);
}

int Crew::rank_of(std::size_t share) const {
  return spread_->hosts.gateway.empty() ? static_cast<int>(share) + 1 : spread_->shares[share].contact.rank;
}

const plan::Share* Crew::share_at(int rank) const {
  for (std::size_t share = 0; share < spread_->shares.size(); ++share) {
    if (rank_of(share) == rank) return &spread_->shares[share];
  }
  return nullptr;
}

std::optional<remote::Letter> Crew::next(bool wait) {
  const std::optional<remote::Letter> letter = job_->receive(wait);
  const plan::Share* share = letter ? share_at(letter->rank) : nullptr;
  if (share == nullptr) return std::nullopt;
  if (std::optional<Loss> loss = loss_in(*letter, spread_->hosts.patience_seconds)) {
    loss->host = share->contact.name;
    loss->message = fmt::format("the host {} has failed: {}", loss->host, loss->message);
    throw HostLost(*loss);
  }
  return letter;
}

void Crew::answer(int rank, const Word& word, std::span<const os::InputFile> files) {
  const auto reply = [&](const Word& given) { job_->send(remote::Kind::word, rank, encode(given, buffer_)); };
  const auto file = [&](std::uint32_t part) -> const os::InputFile& {
    if (part >= files.size()) fail("a message from another host is damaged");
    return files[part];
  };
  if (const auto* question = std::get_if<AskDigest>(&word)) {
    reply(Digest{digest_of(file(question->part), question->stretches)});
    for (const Stretch& stretch : question->stretches) checked_ += stretch.size;
    if (sent_ == 0) tell_(Loading{"checking the hosts' copies", checked_, std::max(checked_, weights_)});
  } else if (const auto* wish = std::get_if<AskBytes>(&word)) {
    reply(FileBytes{read_stretch(file(wish->part), wish->stretch)});
    sent_ += wish->stretch.size;
    tell_(Loading{"sending shares", sent_, std::max(sent_, weights_)});
  } else if (const auto* loading = std::get_if<Loading>(&word)) {
    read_[rank] = loading->done;
    Bytes done = 0;
    for (const auto& [each, bytes] : read_) done += bytes;
    if (stocked_ == spread_->shares.size()) tell_(Loading{"loading on other hosts", done, std::max(done, weights_)});
  } else if (const auto* notice = std::get_if<Notice>(&word)) {
    tell_(Notice{fmt::format("{}: {}", share_at(rank)->contact.name, notice->sentence)});
  }
  if (std::holds_alternative<Stocked>(word)) ++stocked_;
  if (std::holds_alternative<Loaded>(word)) ++loaded_;
}

void Crew::serve_until(const std::size_t& count, std::span<const os::InputFile> files) {
  while (count < spread_->shares.size()) {
    if (const std::optional<remote::Letter> letter = next(true)) answer(letter->rank, decode_word(letter->body), files);
  }
}

void Crew::await_loads() { serve_until(loaded_, {}); }

void Crew::send(std::string_view parcel) { job_->send(remote::Kind::parcel, rank_of(0), parcel); }

std::string_view Crew::receive() {
  for (;;) {
    if (const auto letter = next(true); letter && letter->kind == remote::Kind::parcel) return letter->body;
  }
}

void Crew::check() {
  while (next(false)) {
  }
}

}  // namespace snug::scheduler
