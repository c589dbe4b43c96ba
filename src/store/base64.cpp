#include "store/base64.h"

#include <openssl/evp.h>

#include "store/text.h"

namespace snug::store {

std::string base64(std::string_view bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  const auto* source = reinterpret_cast<const unsigned char*>(bytes.data());
  text.resize(static_cast<std::size_t>(EVP_EncodeBlock(bytes_of(text), source, static_cast<int>(bytes.size()))));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits, [](unsigned char c) { return c <= ' '; });
  digits.erase(digits.find_last_not_of('=') + 1);
  if (digits.size() % 4 == 1 || digits.find('=') != std::string::npos) return std::nullopt;
  const std::size_t size = digits.size() * 3 / 4;  // OpenSSL counts the padding as bytes
  digits.resize((digits.size() + 3) / 4 * 4, '=');
  std::string bytes(digits.size(), '\0');
  if (EVP_DecodeBlock(bytes_of(bytes), bytes_of(digits), static_cast<int>(digits.size())) < static_cast<int>(size)) {
    return std::nullopt;
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace snug::store
