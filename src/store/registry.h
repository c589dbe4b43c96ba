// A model on a host that speaks the protocol of Ollama's registry, which is Docker's.
#pragma once

#include <functional>
#include <string>

#include "base/progress.h"
#include "store/http.h"
#include "store/layout.h"

namespace snug::store {

struct Remote {
  Name name;
  std::string origin;  // SCHEME://HOST[:PORT]
};

// `insecure` means plain HTTP, but only for a host that its name shows to be this machine or on a private network.
// SNUG_REGISTRY stands in for the default host.
Remote remote_of(const Name& name, bool insecure);

// One connection, which answers a token challenge whenever one comes. Not thread-safe.
class Registry {
 public:
  // `waiting` is as in http::Options.
  Registry(Remote remote, std::function<void()> waiting, std::chrono::seconds patience = std::chrono::seconds(30));

  // Another connection, which starts with the token of `other`.
  Registry(const Registry& other, std::function<void()> waiting);

  std::string manifest();
  bool stream(const Layer& layer, Bytes offset, Bytes size, const Receiver& receive);  // as http::Client::stream

  // The address of `path` within the model's repository.
  std::string url(std::string_view path) const;

  // Throws http::Refusal.
  http::Response send(const http::Request& request);

  // `action` is "pull" or "push".
  [[noreturn]] void explain(std::string_view action, const http::Refusal& refusal) const;

 private:
  void with_token(const std::string& url, const std::function<void()>& job);
  void answer_challenge(const http::Refusal& refusal);
  bool is_own(std::string_view url) const;

  Remote remote_;
  std::string token_;
  http::Client client_;
};

// Sends the blobs that the registry lacks, and then the manifest as it is.
void upload(const Remote& remote, const Layout& layout, const std::string& manifest_json, const Progress& progress,
            const BlobStarted& started);

}  // namespace snug::store
