// From what a user calls a model to the files that hold it.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/progress.h"
#include "store/blobs.h"
#include "store/catalog.h"
#include "store/modelfile.h"

namespace snug::store {

// The store has no such name.
class NotFound : public Error {
 public:
  explicit NotFound(const std::string& message) : Error(Failure::failed, message) {}
};

struct LocalModel {
  std::vector<std::filesystem::path> files;  // as gguf::open takes them
};

// Of blobs, by the names that a client has for them.
using Digests = std::map<std::string, std::string>;

struct CreateOptions {
  std::filesystem::path folder;  // from which a relative path in FROM starts
  std::string quantize;          // "Q4_K_M", or empty
  bool insecure = false;
  bool inherits = true;  // from a name in FROM, what the Modelfile does not say
  Digests adapters;      // beside the Modelfile's
  std::function<void(std::string_view)> warn = [](std::string_view /*sentence*/) {};
};

// What a MODEL may stand for. One that came over the network gets `names`: no file outside the store is then looked at.
enum class Reach { files, names };

// MODEL is a GGUF file's path, a safetensors folder's path, a name in the store, or hf.co/OWNER/REPO[:QUANT].
class Store {
 public:
  // OLLAMA_MODELS, or else ~/.ollama/models.
  static std::filesystem::path default_directory();

  explicit Store(std::filesystem::path directory, Reach reach = Reach::files);

  // Neither downloads nor converts.
  std::optional<LocalModel> find(std::string_view model) const;

  // Downloads or converts the model, unless the store has its newest version.
  // `insecure` allows plain HTTP to a registry on a private network, and changes nothing for any other.
  LocalModel pull(std::string_view model, const Progress& progress, bool insecure = false,
                  const BlobStarted& started = ignore_blob) const;

  // `find`, or else `pull`.
  LocalModel obtain(std::string_view model, const Progress& progress, bool insecure = false) const;

  // Sends the model to the registry that its name says.
  void push(std::string_view name, const Progress& progress, bool insecure = false,
            const BlobStarted& started = ignore_blob) const;

  // Empty for a file, and for a model that the store lacks.
  Definition definition(std::string_view model) const;

  Listing list(std::string_view prefix) const;

  // Neither downloads nor converts.
  Description describe(std::string_view model) const;

  // Pulls a name in FROM that the store lacks. Replaces `name` if it exists. The template is not checked.
  void create(std::string_view name, const Modelfile& modelfile, const CreateOptions& options,
              const Progress& progress) const;

  // As `find_blob` and `receive_blob`. An upload that no name uses is deleted after a day.
  bool has_blob(std::string_view digest) const;
  bool add_blob(const Upload& upload) const;

  // From blobs: a GGUF model's parts, or a safetensors folder's files.
  void create_from_blobs(std::string_view name, const Digests& digests, const Definition& definition,
                         const CreateOptions& options, const Progress& progress) const;

  // These take names, and never files. A blob is deleted when the last name that uses it goes.
  void remove(std::string_view name) const;
  void copy(std::string_view source, std::string_view destination) const;

 private:
  Layout layout_;
  Reach reach_;
};

}  // namespace snug::store
