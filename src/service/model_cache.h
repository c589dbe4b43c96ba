// Opened models, found by name and kept for the next request.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "chat/chat_template.h"
#include "service/prompt.h"
#include "service/service.h"

namespace snug::service {

// What a name stands for at this moment.
struct Located {
  std::string name;
  std::vector<std::filesystem::path> files;
  store::Definition definition;
  std::vector<float> adapter_scales;
};

// What a model's files give, whichever name they have.
struct Contents;

struct OpenModel : Model {
  // The model's, or else the Go template that is given. A model without any gets one that passes the messages' text on.
  // Throws if it cannot be read.
  std::shared_ptr<const chat::ChatTemplate> chat_template(const std::optional<std::string>& go_source) const;

  std::shared_ptr<const Contents> contents;
  std::shared_ptr<const chat::ChatTemplate> own_template;  // none if it cannot be read
  InfillTokens infill;
  std::vector<std::string> warnings;  // about its parameters
};

// Thread-safe. Beside the models that are loaded or in use, it keeps only the last few. They are found by their files'
// versions, so a changed name is never stale. Reading one makes only its own requests wait.
class ModelCache {
 public:
  std::shared_ptr<const OpenModel> open(Located located);

 private:
  struct Slot {
    std::mutex mutex;
    std::weak_ptr<const Contents> contents;
  };

  std::shared_ptr<const Contents> contents_of(const Located& located);

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Slot>> slots_;
  std::deque<std::shared_ptr<const Contents>> recent_;  // latest first
};

}  // namespace snug::service
