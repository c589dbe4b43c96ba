#include "store/identity.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "os/conventions.h"
#include "store/base64.h"
#include "store/files.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t key_size = 32;
constexpr std::string_view public_key_start = "\0\0\0\x0bssh-ed25519\0\0\0\x20"sv;
constexpr std::string_view private_key_start = "\0\0\0\x40"sv;

const unsigned char* view_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

// Empty if the text is not a key in OpenSSH's armour.
std::string without_armour(std::string_view text) {
  constexpr std::string_view begin = "-----BEGIN OPENSSH PRIVATE KEY-----";
  const std::size_t start = text.find(begin);
  if (start == std::string_view::npos) return "";
  text.remove_prefix(start + begin.size());
  return from_base64(text.substr(0, text.find('-'))).value_or("");
}

std::string ed25519(std::string_view seed, std::string_view message) {
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, view_of(seed), seed.size()), EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::string signature(2 * key_size, '\0');
  std::size_t size = signature.size();
  if (!key || !context || EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key.get()) != 1 ||
      EVP_DigestSign(context.get(), bytes_of(signature), &size, view_of(message), message.size()) != 1) {
    fail("OpenSSL cannot sign with Ed25519 here");
  }
  return signature;
}

}  // namespace

std::string make_nonce() {
  std::string bytes(16, '\0');
  if (RAND_bytes(bytes_of(bytes), static_cast<int>(bytes.size())) != 1) fail("OpenSSL has no random numbers here");
  std::string text = base64(bytes);
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

std::optional<std::string> sign_token_request(std::string_view url) {
  const std::string home = setting(os::home_variable);
  const std::filesystem::path path = std::filesystem::path(home) / ".ollama" / "id_ed25519";
  if (home.empty() || size_on_disk(path) == 0) return std::nullopt;

  // The public key comes twice. Unless the file is encrypted, the private one follows the second.
  const std::string bytes = without_armour(read_small_file(path));
  const std::string public_key =
      bytes.substr(std::min(bytes.find(public_key_start), bytes.size()), public_key_start.size() + key_size);
  const std::size_t pair = bytes.rfind(public_key + std::string(private_key_start));
  const std::size_t seed = pair + public_key.size() + private_key_start.size();
  if (public_key.empty() || pair == std::string::npos || seed + key_size > bytes.size()) {
    fail("{} is not an Ed25519 key in OpenSSH's format without a passphrase", path.string());
  }
  const std::string message = fmt::format("GET,{},{}", url, base64(sha256_hex("")));
  return base64(public_key) + ":" + base64(ed25519(std::string_view(bytes).substr(seed, key_size), message));
}

std::string md5(std::string_view bytes) {
  std::string sum(16, '\0');
  if (EVP_Digest(bytes.data(), bytes.size(), bytes_of(sum), nullptr, EVP_md5(), nullptr) != 1) {
    fail("OpenSSL has no MD5 here");
  }
  return sum;
}

std::string multipart_etag(const std::vector<std::string>& md5_of_each_part) {
  std::string sums;
  for (const std::string& sum : md5_of_each_part) sums += sum;
  std::string etag;
  for (const char byte : md5(sums)) etag += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return fmt::format("{}-{}", etag, md5_of_each_part.size());
}

}  // namespace snug::store
