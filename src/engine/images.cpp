#include "engine/images.h"

#include <algorithm>

#include "image/resize.h"
#include "plan/needs.h"

namespace snug::engine {
namespace {

// Beside those that jobs hold. One that is forgotten gets a new token, and so is computed again.
constexpr std::size_t most_known = 1024;

int end_of(const PlacedImage& image) { return image.first + image.picture->tokens(); }

// The first that does not lie wholly before the position.
auto image_from(const Job& job, int position) { return std::ranges::upper_bound(job.images, position, {}, end_of); }

}  // namespace

Images::Images(const graph::Graph& model, const plan::Plan& plan, std::span<const os::InputFile> files,
               cpu::ThreadPool& pool, memory::Ledger& ledger)
    : vision_(model.vision.get()), planned_(plan.images), files_(files), pool_(&pool), ledger_(&ledger) {
  if (planned_) sights_.reserve(static_cast<std::size_t>(plan.batch_tokens));
}

std::shared_ptr<Picture> Images::picture_of(const Image& image) {
  Known entry{image.digest};
  if (const auto found = std::ranges::find(known_, image.digest, &Known::digest); found != known_.end()) {
    entry = std::move(*found);
    known_.erase(found);
  }
  if (entry.token == 0) entry.token = --last_token_;
  const auto unheld = std::ranges::find_if(known_, [](const Known& each) { return each.picture.expired(); });
  if (known_.size() >= most_known && unheld != known_.end()) known_.erase(unheld);
  Known& known = known_.emplace_back(std::move(entry));

  std::shared_ptr<Picture> picture = known.picture.lock();
  if (picture) return picture;
  const image::Size grid = image::size_in_tokens(*vision_, image::read_header(*image.file).upright());
  known.picture = picture = std::make_shared<Picture>(Picture{image.file, known.token, grid});
  return picture;
}

Bytes Images::held_file_bytes() const {
  Bytes bytes = 0;
  for (const Known& known : known_) {
    if (const std::shared_ptr<Picture> picture = known.picture.lock()) bytes += picture->file->size();
  }
  return bytes;
}

void Images::reserve_files() {
  const Bytes bytes = held_file_bytes();
  if (bytes == file_bytes_) return;
  if (bytes > plan::image_file_bytes)
    fail(Failure::memory, "too many images are waiting: they hold {}", format_bytes(bytes));
  file_reservation_ = {};
  file_bytes_ = 0;
  file_reservation_ =
      ledger_->reserve(memory::Tag::scratch, std::min(plan::image_file_copies * bytes, plan::image_file_bytes));
  file_bytes_ = bytes;
}

void Images::prepare(Job& job) {
  const std::vector<Image> given = std::exchange(job.request.images, {});
  if (given.empty()) return;
  if (vision_ == nullptr) fail(Failure::usage, "the model reads no images");
  if (!planned_) fail(Failure::memory, "the model was loaded without room for images, for lack of memory");

  std::vector<Token>& prompt = job.request.prompt;
  int shift = 0;
  for (auto at = prompt.begin(); at != prompt.end();) {
    if (*at >= 0) {
      ++at;
      continue;
    }
    std::shared_ptr<Picture> picture = picture_of(given[image_token(0) - *at]);
    const auto end = std::find_if(at, prompt.end(), [&](Token token) { return token != *at; });
    if (end - at != picture->tokens()) {
      fail(Failure::usage, "an image has {} tokens, and the prompt has {} for it", picture->tokens(), end - at);
    }
    const int first = static_cast<int>(at - prompt.begin());
    std::fill(std::exchange(at, end), end, picture->token);
    const int coordinate = first + shift;
    shift += std::max(picture->grid.width, picture->grid.height) - picture->tokens();
    job.images.push_back({std::move(picture), first, coordinate, shift});
  }
  reserve_files();
}

WholeShare Images::limit(std::span<Sequence* const> running, std::span<int> wanted) {
  WholeShare whole;
  std::shared_ptr<Picture> first_needed;
  for (std::size_t rank = 0; rank < running.size(); ++rank) {
    const Job& job = *running[rank]->job;
    const int position = running[rank]->position();
    const auto image = image_from(job, position);
    if (image == job.images.end() || wanted[rank] == 0) continue;
    if (!first_needed) first_needed = image->picture;

    // Even the text before an image waits, so that a damaged file is refused before any answer has begun.
    int end = std::next(image) == job.images.end() ? job.size() : std::next(image)->first;
    if (image->picture != first_needed || image->picture->token != ready_) {
      end = position;
    } else if (vision_->seen_whole) {
      end = std::max(position, image->first);
      if (end == position && whole.tokens == 0) whole = {rank, end_of(*image) - position};
    }
    wanted[rank] = std::min(wanted[rank], end - position);
  }
  if (first_needed && first_needed->token == ready_) first_needed.reset();
  if (first_needed != awaited_.lock() || !first_needed) encoder_.reset();
  awaited_ = first_needed;
  return whole;
}

void Images::encode(Picture& picture) {
  if (!encoder_) {
    ready_ = 0;
    rows_ = {};
    encoder_.emplace(*vision_, *picture.file, files_, *pool_, *ledger_);
  }
  if (!encoder_->advance()) return;
  const std::size_t numbers = picture.grid.area() * vision_->width();
  rows_ = ledger_->allocate(memory::Tag::scratch, sizeof(float) * numbers);
  encoder_->write_rows({reinterpret_cast<float*>(rows_.data()), numbers});
  encoder_.reset();
  ready_ = picture.token;
}

bool Images::work() {
  const std::shared_ptr<Picture> picture = awaited_.lock();
  if (!picture) return true;
  try {
    encode(*picture);
    return true;
  } catch (const Error& error) {
    encoder_.reset();
    if (error.failure() == Failure::failed) throw;
    picture->fault =
        fmt::format("an image of {} cannot be read: {}", format_bytes(picture->file->size()), error.what());
    return false;
  }
}

const std::string* Images::fault_of(const Sequence& sequence) {
  if (!sequence.job) return nullptr;
  const auto image = image_from(*sequence.job, sequence.position());
  return image == sequence.job->images.end() || image->picture->fault.empty() ? nullptr : &image->picture->fault;
}

graph::Sight Images::sight_at(const Job& job, int position) const {
  const auto image = image_from(job, position);
  if (image == job.images.end() || position < image->first) {
    const int coordinate = position + (image == job.images.begin() ? 0 : std::prev(image)->shift_after);
    return {.coordinates = {coordinate, coordinate, coordinate}, .last_seen = position};
  }
  SNUG_ASSERT(image->picture->token == ready_);
  const int index = position - image->first;
  const int columns = image->picture->grid.width;
  const int corner = image->coordinate;
  return {.row = reinterpret_cast<const float*>(rows_.data()) + std::ptrdiff_t{index} * vision_->width(),
          .coordinates = {corner, corner + index / columns, corner + index % columns},
          .last_seen = vision_->seen_whole ? end_of(*image) - 1 : position};
}

std::span<const graph::Sight> Images::sights(std::span<const Share> shares, std::span<const graph::Run> runs) {
  sights_.clear();
  if (std::ranges::all_of(shares, [](const Share& share) { return share.sequence->job->images.empty(); })) return {};
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (int row = 0; row < runs[i].rows; ++row) {
      sights_.push_back(sight_at(*shares[i].sequence->job, runs[i].first_position + row));
    }
  }
  return sights_;
}

void Images::tend() {
  if (awaited_.expired()) encoder_.reset();
  if (file_bytes_ > 0) reserve_files();
}

}  // namespace snug::engine
