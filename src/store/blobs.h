// The files that a client of the server sends, ahead of the model that it makes of them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "store/files.h"
#include "store/layout.h"

namespace snug::store {

// By the names that the client has for them. These are never used as paths.
using NamedBlobs = std::map<std::string, Layer>;

// Whether they are to be converted, and are not GGUF files.
bool holds_safetensors(const NamedBlobs& blobs);

struct Upload {
  std::string_view digest;
  Bytes size = 0;                             // 0 if it is not known
  std::function<void(const Receiver&)> read;  // hands over the bytes
  std::function<void()> waiting;              // for another upload of the same; it may throw to cancel
};

// With no media type. Nothing if the store lacks it. Throws Failure::usage unless `digest` is sha256:HEX or sha256-HEX.
std::optional<Layer> find_blob(const Layout& layout, std::string_view digest);

// Returns false, without reading, if the store has it. Throws Failure::usage if the bytes have another digest.
bool receive_blob(const Layout& layout, const Upload& upload);

}  // namespace snug::store
