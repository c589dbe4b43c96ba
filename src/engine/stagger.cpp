#include "engine/stagger.h"

#include <algorithm>

#include "engine/pooler.h"
#include "graph/state.h"
#include "plan/spread.h"

namespace snug::engine {
namespace {

bool wants_next_token(const Share& share) {
  const Job& job = *share.sequence->job;
  return share.sequence->uncomputed() == 1 && !is_pooled(job) && job.images.empty() && job.request.dictated.empty();
}

}  // namespace

// A recurrent state cannot take a token twice, as it would after one that was sent in vain.
Stagger::Stagger(Pipeline& pipeline, const graph::Graph& model, const plan::Plan& plan)
    : pipeline_(&pipeline),
      groups_(graph::is_recurrent(model) ? 1 : plan.spread->groups),
      most_tokens_(plan.spread->parcel_tokens) {}

void Stagger::stop() {
  pipeline_->forget_ahead();
  sent_.clear();
}

void Stagger::rest() {
  stop();
  pipeline_->rest();
}

void Stagger::send(std::span<const Share> group) {
  parcel_.tokens.clear();
  parcel_.runs.clear();
  for (const auto& [sequence, tokens] : group) {
    const Job& job = *sequence->job;
    parcel_.runs.push_back({sequence->index, job.size() - 1, static_cast<int>(parcel_.tokens.size()), 1});
    parcel_.tokens.push_back(job.request.prompt.back());
    sent_.push_back({sequence, job.request.id, job.size(), sequence == group.back().sequence});
  }
  pipeline_->send_ahead(parcel_.batch());
}

std::optional<std::span<const Share>> Stagger::next_group(std::span<const Share> shares) {
  const auto is_wanted = [&](const Sent& sent) {
    return std::ranges::count(shares, sent.sequence, &Share::sequence) > 0 &&
           sent.sequence->job->request.id == sent.id && sent.sequence->job->size() == sent.size;
  };
  const bool plain = groups_ > 1 && std::ranges::all_of(shares, wants_next_token);
  if (!plain || !std::ranges::all_of(sent_, is_wanted)) stop();
  if (!plain || (shares.size() < 2 && sent_.empty())) return std::nullopt;

  const int group_size = std::min(divide_up(static_cast<int>(shares.size()), groups_), most_tokens_);
  group_.clear();
  for (const Share& share : shares) {
    if (std::ranges::count(sent_, share.sequence, &Sent::sequence) == 0) group_.push_back(share);
    if (group_.empty() || (std::ssize(group_) < group_size && &share != &shares.back())) continue;
    send(group_);
    group_.clear();
  }
  const auto end = std::ranges::find(sent_, true, &Sent::ends_group) + 1;
  for (auto sent = sent_.begin(); sent != end; ++sent) group_.push_back({sent->sequence, 1});
  sent_.erase(sent_.begin(), end);
  return group_;
}

}  // namespace snug::engine
