#include "store/sha256.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <array>

#include "base/error.h"
#include "os/file.h"
#include "store/files.h"

namespace snug::store {
namespace {

SHA256_CTX* as_context(std::vector<unsigned char>& bytes) { return reinterpret_cast<SHA256_CTX*>(bytes.data()); }

const SHA256_CTX& as_context(const std::vector<unsigned char>& bytes) {
  return *reinterpret_cast<const SHA256_CTX*>(bytes.data());
}

std::string to_hex(std::span<const unsigned char> bytes) {
  std::string hex;
  for (const unsigned byte : bytes) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace

Sha256::Sha256() : context_(sizeof(SHA256_CTX)) { SHA256_Init(as_context(context_)); }

void Sha256::add(std::span<const std::byte> bytes) { SHA256_Update(as_context(context_), bytes.data(), bytes.size()); }

Bytes Sha256::size() const {
  const SHA256_CTX& context = as_context(context_);
  return (Bytes{context.Nh} << 32U | context.Nl) / 8;
}

std::string Sha256::hex() const {
  SHA256_CTX copy = as_context(context_);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256_Final(digest.data(), &copy);
  return to_hex(digest);
}

std::string Sha256::save() const { return to_hex(context_); }

std::optional<Sha256> Sha256::restore(const std::string& saved) {
  Sha256 hash;
  std::size_t size = 0;
  if (OPENSSL_hexstr2buf_ex(hash.context_.data(), hash.context_.size(), &size, saved.c_str(), '\0') != 1 ||
      size != hash.context_.size()) {
    return std::nullopt;
  }
  // OpenSSL indexes its buffers by these two.
  const SHA256_CTX& context = *as_context(hash.context_);
  if (context.num != hash.size() % SHA256_CBLOCK || context.md_len != SHA256_DIGEST_LENGTH) return std::nullopt;
  return hash;
}

std::string sha256_hex(std::string_view text) {
  Sha256 hash;
  hash.add(std::as_bytes(std::span(text)));
  return hash.hex();
}

bool is_sha256_hex(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Sha256 hash_file(const std::filesystem::path& path, std::string_view step, const Progress& progress) {
  const os::InputFile file(path);
  Sha256 hash;
  read_in_pieces(file, 0, file.size(), [&](std::span<const std::byte> piece) {
    hash.add(piece);
    progress(step, hash.size(), file.size());
  });
  return hash;
}

}  // namespace snug::store
