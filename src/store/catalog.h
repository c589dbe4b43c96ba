// What is known of the models in a store. Nothing here writes.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "store/definition.h"
#include "store/layout.h"

namespace snug::store {

struct Entry {
  std::string name;    // with its tag
  std::string digest;  // the manifest's SHA-256
  Bytes size = 0;
  std::chrono::system_clock::time_point modified;
  Details details;
};

struct Listing {
  std::vector<Entry> entries;       // newest first
  std::vector<std::string> faults;  // a sentence for each manifest that is left out
};

struct Description {
  std::string name;
  Paths files;
  Paths projectors;
  Paths adapters;
  Details details;
  std::int64_t context_length = 0;  // 0 if the file does not say
  std::int64_t embedding_length = 0;
  std::string jinja_template;
  Definition definition;
  std::shared_ptr<const gguf::Header> header;
  std::chrono::system_clock::time_point modified;  // its manifest, or else its first file
};

// The names that start with `prefix`, in any letter case.
Listing list_models(const Layout& layout, std::string_view prefix);

Definition read_definition(const Layout& layout, const Manifest& manifest);

Description describe_files(std::string name, Paths files);
Description describe_manifest(const Layout& layout, const Name& name, const Manifest& manifest);

}  // namespace snug::store
