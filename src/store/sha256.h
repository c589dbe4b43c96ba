// SHA-256, which names blobs and checks downloads.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/progress.h"

namespace snug::store {

class Sha256 {
 public:
  Sha256();

  void add(std::span<const std::byte> bytes);
  Bytes size() const;       // of all that was added
  std::string hex() const;  // 64 lower-case digits

  // One word, from which another process on this machine can go on. `restore` gives nothing for a damaged one.
  std::string save() const;
  static std::optional<Sha256> restore(const std::string& saved);

 private:
  std::vector<unsigned char> context_;  // OpenSSL's
};

std::string sha256_hex(std::string_view text);
bool is_sha256_hex(std::string_view text);

// Reads past the page cache.
Sha256 hash_file(const std::filesystem::path& path, std::string_view step, const Progress& progress);

}  // namespace snug::store
