// A request while the engine works on it, and the sequence that it runs in.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/text_lookup.h"
#include "memory/ledger.h"

namespace snug::engine {

struct Constraint;
struct Picture;

struct PlacedImage {
  std::shared_ptr<Picture> picture;
  int first = 0;        // its position in the prompt
  int coordinate = 0;   // its corner's: an image takes only as many as its longer side has tokens
  int shift_after = 0;  // from the later tokens' positions to their coordinates
};

// A request that has not finished.
struct Job {
  Request request;  // the answer is appended to its prompt, for which there is room
  int prompt_size = 0;
  int end_size = 0;  // where the answer ends at the latest
  memory::Reservation reservation;
  int prompt_reused = 0;
  int drafted = 0;
  int accepted = 0;
  TextLookup lookup;
  bool reuses = true;  // otherwise every token is computed, whatever is cached
  bool whole = false;  // all its tokens go in one pass
  std::shared_ptr<const Constraint> constraint;
  std::vector<PlacedImage> images;

  int size() const { return static_cast<int>(request.prompt.size()); }

  std::span<const Token> dictated_from(int position) const {
    return std::span(request.dictated).subspan(position - prompt_size + request.answered);
  }
};

inline bool is_pooled(const Job& job) { return job.request.output != Output::answer; }

// While it lasts, a job's tokens go on with drafted ones, as the sampler needs them.
class Supposed {
 public:
  Supposed(Job& job, std::span<const Token> drafted) : tokens_(&job.request.prompt), size_(tokens_->size()) {
    tokens_->insert(tokens_->end(), drafted.begin(), drafted.end());
  }
  Supposed(const Supposed&) = delete;
  Supposed& operator=(const Supposed&) = delete;
  ~Supposed() { tokens_->resize(size_); }

  std::span<const Token> tokens() const { return *tokens_; }

 private:
  std::vector<Token>* tokens_;
  std::size_t size_;
};

struct Sequence {
  int index = 0;
  std::vector<Token> cached;  // whose keys and values are stored
  std::optional<Job> job;
  std::uint64_t last_use = 0;
  int prompt_end = 0;  // as in backends::Marks, of its last job
  int fork = 0;

  int position() const { return static_cast<int>(cached.size()); }  // of the next token to compute
  int uncomputed() const { return job->size() - position(); }
};

// The tokens that a sequence adds in one pass, for which its cache has room.
struct Share {
  Sequence* sequence = nullptr;
  int tokens = 0;
};

// Tokens that one of the running sequences must have in a pass, before the rest is shared out.
struct WholeShare {
  std::size_t age_rank = 0;
  int tokens = 0;
};

}  // namespace snug::engine
