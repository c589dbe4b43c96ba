// A conversation's images, on their way through a chat template and into a request.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "chat/message.h"
#include "engine/engine.h"
#include "text/tokenizer.h"

namespace snug::service {

// Templates pass on only text. So a mark that nobody can guess takes each image's place, and becomes its tokens.
class PromptImages {
 public:
  PromptImages() = default;

  // Takes the images out of the messages, and decodes none. Throws for one that is no image or is past a limit, and
  // Unsupported if the model reads none. The model must outlive it.
  PromptImages(std::span<chat::Message> messages, const graph::Graph& model, std::string_view name);

  std::vector<text::Segment> with_tokens(std::vector<text::Segment> segments) const;

  // Gives the request those that its prompt still has.
  void attach(engine::Request& request) const;

 private:
  std::string take(std::string file);

  const graph::Vision* vision_ = nullptr;
  std::string mark_;
  std::vector<engine::Image> images_;
  std::vector<int> tokens_;  // of each
};

}  // namespace snug::service
