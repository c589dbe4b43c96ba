#include <algorithm>

#include "base/strings.h"
#include "store/identity.h"
#include "store/registry.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

constexpr Bytes chunk_size = 32 * MiB;
constexpr int max_uploads = 3;                        // of one blob
constexpr std::chrono::seconds upload_patience(300);  // a registry may read the whole blob before it accepts it

bool registry_has(Registry& registry, const Layer& layer) {
  try {
    registry.send({.method = "HEAD", .url = registry.url("blobs/sha256:" + layer.sha256)});
    return true;
  } catch (const http::Refusal& refusal) {
    if (refusal.response().status != 404) throw;
    return false;
  }
}

// Where the upload goes on.
std::string next_url(const Remote& remote, const http::Response& response) {
  std::string url = response.header("docker-upload-location");
  if (url.empty()) url = response.header("location");
  const std::string origin = http::origin_of(remote.origin);
  if (url.starts_with('/')) return origin + url;
  if (http::origin_of(url) != origin && !lower_case(url).starts_with("https://")) {
    fail("{} wants the upload at '{}', which is neither its own address nor HTTPS", origin, printable(url));
  }
  return url;
}

void send_blob(Registry& registry, const Remote& remote, const Layer& layer, const os::InputFile& file,
               const std::function<void(Bytes)>& report) {
  const std::string octets = "Content-Type: application/octet-stream";
  std::string url = next_url(remote, registry.send({.method = "POST", .url = registry.url("blobs/uploads/")}));
  Sha256 hash;
  std::vector<std::string> sums;
  std::string chunk;
  while (hash.size() < layer.size) {
    const Bytes start = hash.size();
    chunk.clear();
    chunk.reserve(std::min(chunk_size, layer.size));
    read_in_pieces(file, start, std::min(chunk_size, layer.size - start), [&](std::span<const std::byte> piece) {
      hash.add(piece);
      chunk.append(reinterpret_cast<const char*>(piece.data()), piece.size());
    });
    sums.push_back(md5(chunk));
    const std::string range = fmt::format("Content-Range: {}-{}", start, hash.size() - 1);
    url = next_url(remote, registry.send({.method = "PATCH", .url = url, .headers = {octets, range}, .body = chunk}));
    report(hash.size());
  }
  if (hash.hex() != layer.sha256) fail("{} is damaged: its SHA-256 is not its name", file.path().string());
  url += fmt::format("{}digest=sha256%3A{}&etag={}", url.find('?') == std::string::npos ? '?' : '&', layer.sha256,
                     multipart_etag(sums));
  registry.send({.method = "PUT", .url = url, .headers = {octets}});
}

// A registry forgets an upload, or loses its place in it, when a connection breaks within a chunk.
bool lost_the_upload(const http::Refusal& refusal) {
  const long status = refusal.response().status;
  return status == 400 || status == 404 || status == 416;
}

}  // namespace

void upload(const Remote& remote, const Layout& layout, const std::string& manifest_json, const Progress& progress,
            const BlobStarted& started) {
  std::string step;
  Bytes done = 0;
  Bytes total = 0;
  const auto report = [&](Bytes bytes) { progress(step, done = bytes, total); };
  Registry registry(
      remote, [&] { report(done); }, upload_patience);
  try {
    for (const Layer& layer : parse_manifest(manifest_json).blobs()) {
      step = "uploading " + layer.sha256.substr(0, 12);
      total = layer.size;
      started(layer);
      report(0);
      if (registry_has(registry, layer)) {
        report(layer.size);
        continue;
      }
      const os::InputFile file(layout.blob(layer));
      for (int uploads = 1;; ++uploads) {
        try {
          send_blob(registry, remote, layer, file, report);
          break;
        } catch (const http::Refusal& refusal) {
          if (uploads == max_uploads || !lost_the_upload(refusal)) throw;
        }
      }
    }
    registry.send({.method = "PUT",
                   .url = registry.url("manifests/" + remote.name.tag),
                   .headers = {fmt::format("Content-Type: {}", manifest_media_type)},
                   .body = manifest_json});
  } catch (const http::Refusal& refusal) {
    registry.explain("push", refusal);
  }
}

}  // namespace snug::store
