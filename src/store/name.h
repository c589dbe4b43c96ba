// The names of models, in the store and on the Hugging Face Hub.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace snug::store {

inline constexpr std::size_t max_name_part = 80;  // in characters, but for the host

// HOST/NAMESPACE/MODEL:TAG by Ollama's rules, under which each part is a safe file name.
struct Name {
  std::string host = "registry.ollama.ai";
  std::string space = "library";
  std::string model;
  std::string tag = "latest";

  // Without the parts that are defaults.
  std::string text() const;
  std::string tagged() const;  // likewise, but always with the tag
};

// Nothing if `text` breaks the rules.
std::optional<Name> parse_name(std::string_view text);

struct HubName {
  std::string owner;
  std::string repository;
  std::string tag;  // a quant, a file's name or path, or empty

  std::string id() const { return owner + "/" + repository; }
};

// Reads hf.co/OWNER/REPO[:TAG] and the addresses of a repository and of its files. Gives nothing for another host, and
// throws if what follows the host is malformed.
std::optional<HubName> parse_hub_name(std::string_view text);

// Where the store keeps these. A part that the rules forbid is replaced by a like one that ends in a hash of it.
Name stored_name(const HubName& name);
Name stored_name_of_folder(std::string_view absolute_path, std::string_view quant);

}  // namespace snug::store
