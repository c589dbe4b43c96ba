#include "service/images.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "chat/call_ids.h"
#include "image/resize.h"
#include "service/request.h"
#include "store/sha256.h"

namespace snug::service {
namespace {

void check_limits(std::span<const chat::Message> messages) {
  std::size_t count = 0;
  Bytes bytes = 0;
  for (const chat::Message& message : messages) {
    count += message.images.size();
    for (const std::string& file : message.images) bytes += file.size();
  }
  if (count > image::max_images) {
    fail(Failure::usage, "the conversation has {} images, and the limit is {}", count, image::max_images);
  }
  if (bytes > image::max_file_bytes) {
    fail(Failure::usage, "the conversation's images have {} bytes, more than the limit of {}", bytes,
         format_bytes(image::max_file_bytes));
  }
}

void require_vision(const graph::Graph& model, std::string_view name) {
  if (model.vision) return;
  throw Unsupported(fmt::format("{} does not support images: {}", name,
                                model.vision_fault.empty() ? "it reads only text" : model.vision_fault));
}

}  // namespace

PromptImages::PromptImages(std::span<chat::Message> messages, const graph::Graph& model, std::string_view name)
    : vision_(model.vision.get()) {
  if (std::ranges::all_of(messages, [](const chat::Message& message) { return message.images.empty(); })) return;
  require_vision(model, name);
  check_limits(messages);
  mark_ = fmt::format("[image-{}{}-", chat::new_call_id(true), chat::new_call_id(true));
  for (chat::Message& message : messages) {
    if (message.images.empty()) continue;
    message.image_places.resize(message.images.size());
    std::string marked;
    std::size_t done = 0;
    for (std::size_t i = 0; i < message.images.size(); ++i) {
      const std::size_t place = std::clamp(message.image_places[i], done, message.content.size());
      marked.append(message.content, done, place - done).append(take(std::move(message.images[i])));
      done = place;
    }
    message.content = std::move(marked.append(message.content, done));
    message.images.clear();
  }
}

// Returns its mark.
std::string PromptImages::take(std::string file) {
  try {
    tokens_.push_back(static_cast<int>(image::size_in_tokens(*vision_, image::read_header(file).upright()).area()));
  } catch (const Error& error) {
    fail(Failure::usage, "image {}: {}", images_.size() + 1, error.what());
  }
  std::string digest = store::sha256_hex(file);
  images_.push_back({std::make_shared<std::string>(std::move(file)), std::move(digest)});
  return fmt::format("{}{}]", mark_, images_.size() - 1);
}

std::vector<text::Segment> PromptImages::with_tokens(std::vector<text::Segment> segments) const {
  if (images_.empty()) return segments;
  std::vector<text::Segment> result;
  for (const text::Segment& segment : segments) {
    std::string_view rest = segment.text;
    for (std::size_t at = rest.find(mark_); at != std::string_view::npos; at = rest.find(mark_)) {
      std::size_t index = images_.size();
      const char* end = std::from_chars(rest.data() + at + mark_.size(), rest.data() + rest.size(), index).ptr;
      if (index >= images_.size() || end == rest.data() + rest.size()) break;  // the template has cut it short
      result.insert(result.end(), {{std::string(rest.substr(0, at)), segment.trusted},
                                   {vision_->before, true},
                                   {.repeats = tokens_[index], .token = engine::image_token(index)},
                                   {vision_->after, true}});
      rest.remove_prefix(static_cast<std::size_t>(end + 1 - rest.data()));
    }
    result.push_back({std::string(rest), segment.trusted});
  }
  return result;
}

void PromptImages::attach(engine::Request& request) const {
  std::vector<Token> renamed(images_.size());
  for (Token& token : request.prompt) {
    if (token >= 0) continue;
    const auto index = static_cast<std::size_t>(engine::image_token(0) - token);
    if (renamed[index] == 0) {
      renamed[index] = engine::image_token(request.images.size());
      request.images.push_back(images_[index]);
    }
    token = renamed[index];
  }
}

}  // namespace snug::service
