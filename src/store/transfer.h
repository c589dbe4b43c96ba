// Brings one file from a server to the disk: resumed, verified, and over several connections if it is large.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "base/progress.h"
#include "store/files.h"

namespace snug::store {

// One connection. As http::Client::stream, it returns whether the server answered with a range.
using Stream = std::function<bool(Bytes offset, Bytes size, const Receiver& receive)>;

struct RemoteFile {
  std::string name;  // for messages
  Bytes size = 0;
  std::string sha256;  // empty if it is not known
  bool is_model = true;
  std::function<Stream(std::function<void()> waiting)> connect;  // thread-safe; `waiting` is as in http::Options
};

// Cuts what an earlier call left at `path` back to the part that can be resumed. Returns the bytes that are missing.
Bytes prepare_to_fetch(const RemoteFile& file, const std::filesystem::path& path);

// Completes the prepared file, and returns its SHA-256. It may leave files whose names start with that of `path`.
std::string fetch_verified(const RemoteFile& file, const std::filesystem::path& path, const Progress& progress);

}  // namespace snug::store
