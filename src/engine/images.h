// The images in the jobs' prompts: tells them apart, has them encoded in turn, and shows them to a pass.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/image_encoder.h"
#include "engine/job.h"

namespace snug::engine {

// An image, shared by all jobs that have it.
struct Picture {
  std::shared_ptr<const std::string> file;
  Token token = 0;  // negative, and its alone: so caches are compared as those of any text are
  image::Size grid;
  std::string fault;  // why it could not be encoded

  int tokens() const { return grid.width * grid.height; }
};

// The rows of one image are at hand, and stay until another's are needed.
class Images {
 public:
  // All arguments but the plan must outlive it.
  Images(const graph::Graph& model, const plan::Plan& plan, std::span<const os::InputFile> files, cpu::ThreadPool& pool,
         memory::Ledger& ledger);

  // Moves the request's images into the job. Throws unless its prompt has the right number of tokens for each.
  void prepare(Job& job);

  // Lowers what the running sequences want, the oldest first, to what they can be shown.
  WholeShare limit(std::span<Sequence* const> running, std::span<int> wanted);

  // After `limit`: takes the image that is waited for one layer further, so that other answers go on meanwhile.
  // Returns false if it cannot be encoded.
  bool work();

  // Null unless the sequence's job has come to an image that could not be encoded.
  static const std::string* fault_of(const Sequence& sequence);

  // For a pass's runs, which are as its shares. They last until the next call.
  std::span<const graph::Sight> sights(std::span<const Share> shares, std::span<const graph::Run> runs);

  // Gives back the memory that no job needs any more.
  void tend();

 private:
  struct Known {
    std::string digest;
    Token token = 0;
    std::weak_ptr<Picture> picture;
  };

  std::shared_ptr<Picture> picture_of(const Image& image);
  Bytes held_file_bytes() const;
  void reserve_files();
  void encode(Picture& picture);
  graph::Sight sight_at(const Job& job, int position) const;

  const graph::Vision* vision_;
  bool planned_;
  std::span<const os::InputFile> files_;
  cpu::ThreadPool* pool_;
  memory::Ledger* ledger_;

  std::deque<Known> known_;  // the latest last
  Token last_token_ = 0;
  Bytes file_bytes_ = 0;
  memory::Reservation file_reservation_;

  std::weak_ptr<Picture> awaited_;
  std::optional<ImageEncoder> encoder_;  // at work on that one
  Token ready_ = 0;                      // whose rows these are
  memory::Buffer rows_;
  std::vector<graph::Sight> sights_;
};

}  // namespace snug::engine
