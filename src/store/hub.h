// A repository on the Hugging Face Hub, or at HF_ENDPOINT.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "store/http.h"
#include "store/transfer.h"

namespace snug::store {

struct HubFile {
  std::string path;
  Bytes size = 0;
  std::string sha256;   // empty for the small files that are kept in git itself
  std::string version;  // changes with the content
};

// Pinned to the revision that was newest when it was made.
class Hub {
 public:
  // `id` is OWNER/REPO. `waiting` is as in http::Options.
  Hub(std::string id, std::function<void()> waiting);

  const std::vector<HubFile>& files() const { return files_; }

  void stream(const HubFile& file, Bytes offset, Bytes size, const Receiver& receive);

  // A connection of its own. Thread-safe.
  Stream connect(const HubFile& file, std::function<void()> waiting) const;

 private:
  bool stream(http::Client& client, const HubFile& file, Bytes offset, Bytes size, const Receiver& receive) const;
  void pin_revision();
  void list_files(std::string_view revision);
  [[noreturn]] void explain(const http::Refusal& refusal) const;

  std::string id_;
  std::string endpoint_;
  std::string revision_;
  std::vector<HubFile> files_;
  http::Client client_;
};

}  // namespace snug::store
