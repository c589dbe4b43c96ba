// What Ollama's registry asks of a client beyond Docker's protocol: a signature by the user's key, and an upload's
// ETag.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snug::store {

// Random, and fit for an address.
std::string make_nonce();

// PUBLIC_KEY:SIGNATURE by ~/.ollama/id_ed25519. Nothing if there is no such file; throws if it holds no such key.
std::optional<std::string> sign_token_request(std::string_view url);

std::string md5(std::string_view bytes);  // 16 bytes
std::string multipart_etag(const std::vector<std::string>& md5_of_each_part);

}  // namespace snug::store
