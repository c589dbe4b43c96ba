#include "store/hub.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/strings.h"
#include "os/conventions.h"
#include "store/files.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

using Json = nlohmann::json;

constexpr Bytes max_answer = 4 * MiB;
constexpr std::size_t max_files = 100'000;
constexpr int max_pages = 1000;
constexpr std::size_t max_path = 1024;
constexpr std::size_t max_version = 128;
constexpr std::ptrdiff_t max_containers = 250'000;  // in one answer: each takes some 80 bytes once it is parsed

Json parse_answer(std::string_view text) {
  if (std::ranges::count_if(text, [](char c) { return c == '[' || c == '{'; }) > max_containers) {
    fail("the Hub's answer has more than {} lists and objects", max_containers);
  }
  return Json::parse(text);
}

std::string endpoint() {
  const std::string url = http::address_setting("HF_ENDPOINT");
  return url.empty() ? "https://huggingface.co" : url;
}

// Where `hf auth login` leaves its token.
std::filesystem::path token_file() {
  using Path = std::filesystem::path;
  const auto chosen = [](const char* variable, const Path& otherwise) {
    return setting(variable).empty() ? otherwise : Path(setting(variable));
  };
  const Path cache = chosen("XDG_CACHE_HOME", chosen(os::home_variable, "/") / ".cache");
  return chosen("HF_TOKEN_PATH", chosen("HF_HOME", cache / "huggingface") / "token");
}

std::string saved_token() {
  if (means_yes(lower_case(setting("HF_HUB_DISABLE_IMPLICIT_TOKEN")))) return "";
  try {
    return std::string(trimmed(read_small_file(token_file())));
  } catch (const Error&) {
    return "";  // there is none, or it is another user's
  }
}

std::string token() {
  const bool is_set = !setting("HF_TOKEN").empty();
  const std::string origin = is_set ? "HF_TOKEN" : token_file().string();
  std::string value = is_set ? setting("HF_TOKEN") : saved_token();
  if (!http::is_fit_for_token(value)) {
    fail(Failure::usage, "{} holds a blank or another character that no token has", origin);
  }
  return value;
}

std::chrono::seconds patience() {
  const std::string value = setting("HF_HUB_DOWNLOAD_TIMEOUT");
  int seconds = 30;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), seconds);
  if (!value.empty() && (error != std::errc() || *end != '\0' || seconds < 1)) {
    fail(Failure::usage, "HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, not '{}'", printable(value));
  }
  return std::chrono::seconds(seconds);
}

// Only the query of the link is followed: a mirror passes on links to the Hub, which must not get the mirror's token.
std::string query_of_next_page(std::string_view links) {
  const std::size_t relation = links.find("rel=\"next\"");
  if (relation == std::string_view::npos) return "";
  std::string_view url = links.substr(0, links.rfind('>', relation));
  url.remove_prefix(url.rfind('<') + 1);
  return std::string(url.substr(std::min(url.size(), url.find('?'))));
}

HubFile read_file_entry(const Json& entry) {
  HubFile file = {entry.at("path").get<std::string>(), entry.at("size").get<Bytes>(), "", entry.value("oid", "")};
  if (file.path.size() > max_path) {
    fail("the repository lists a path of {} bytes, and the limit is {}", file.path.size(), max_path);
  }
  if (file.version.size() > max_version) {
    fail("the repository lists an oid of {} bytes, and the limit is {}", file.version.size(), max_version);
  }
  // A path becomes part of an address, in which ".." would lead out of the repository.
  if (("/" + file.path + "/").find("/../") != std::string::npos) {
    fail("the repository lists a file with the impossible name '{}'", printable(file.path));
  }
  if (const auto lfs = entry.find("lfs"); lfs != entry.end() && lfs->is_object()) {
    if (const std::string oid = lfs->value("oid", ""); is_sha256_hex(oid)) file.sha256 = file.version = oid;
  }
  return file;
}

std::string reason_given(const http::Response& response) {
  std::string reason = response.header("x-error-message");
  if (reason.empty() && !trimmed(response.body).starts_with('<')) reason = response.body;
  return reason.empty() ? "" : " (" + printable(reason) + ")";
}

std::string advice(const http::Response& response, const std::string& id) {
  const bool has_token = !token().empty();
  if (response.header("x-error-code") == "GatedRepo") {
    return fmt::format(". The model is gated: accept its terms at https://huggingface.co/{} and {}", id,
                       has_token ? "check that HF_TOKEN is that account's" : "set HF_TOKEN");
  }
  switch (response.status) {
    case 401:  // also the Hub's answer to a stranger who asks for a repository that does not exist
      return has_token ? ". Check that HF_TOKEN is valid, or else the token of `hf auth login`"
                       : ". There is no such repository, or it is private: check the name, or set HF_TOKEN";
    case 403:
      return has_token ? ". Access is denied: check what HF_TOKEN may read" : ". Access is denied";
    case 404:
      return ". There is no such repository or file: check the name";
    case 429:
      return has_token ? ". Too many requests: try again later" : ". Too many requests: try later, or set HF_TOKEN";
    default:
      return "";
  }
}

}  // namespace

Hub::Hub(std::string id, std::function<void()> waiting)
    : id_(std::move(id)), endpoint_(endpoint()), client_({token(), patience(), std::move(waiting)}) {
  try {
    pin_revision();
    try {
      list_files(revision_);
    } catch (const http::Refusal& refusal) {
      if (refusal.response().status != 404) throw;
      list_files("main");  // some mirrors list only that; the files still come from the revision, and are checked
    }
  } catch (const http::Refusal& refusal) {
    explain(refusal);
  } catch (const Json::exception& error) {
    fail("the answer about {} is not in the Hub's format ({}). Check HF_ENDPOINT and the proxy settings", id_,
         printable(error.what()));
  }
}

void Hub::pin_revision() {
  const Json info = parse_answer(client_.get(fmt::format("{}/api/models/{}", endpoint_, id_), max_answer).body);
  revision_ = info.at("sha").get<std::string>();
  if (revision_.empty() || revision_.find_first_not_of("0123456789abcdef") != std::string::npos) {
    fail("{} has the impossible revision '{}'", id_, printable(revision_));
  }
}

void Hub::list_files(std::string_view revision) {
  files_.clear();
  const std::string tree = fmt::format("{}/api/models/{}/tree/{}", endpoint_, id_, revision);
  std::string query = "?recursive=true";
  for (int page = 0; !query.empty(); ++page) {
    if (page == max_pages) fail("the listing of {} has more than {} pages", id_, max_pages);
    const http::Response response = client_.get(tree + query, max_answer);
    for (const Json& entry : parse_answer(response.body)) {
      if (entry.at("type") == "file") files_.push_back(read_file_entry(entry));
    }
    if (files_.size() > max_files) fail("{} has more than {} files", id_, max_files);
    query = query_of_next_page(response.header("link"));
  }
}

void Hub::stream(const HubFile& file, Bytes offset, Bytes size, const Receiver& receive) {
  stream(client_, file, offset, size, receive);
}

Stream Hub::connect(const HubFile& file, std::function<void()> waiting) const {
  const auto client = std::make_shared<http::Client>(http::Options{token(), patience(), std::move(waiting)});
  return [this, client, file](Bytes offset, Bytes size, const Receiver& receive) {
    return stream(*client, file, offset, size, receive);
  };
}

bool Hub::stream(http::Client& client, const HubFile& file, Bytes offset, Bytes size, const Receiver& receive) const {
  try {
    return client.stream(fmt::format("{}/{}/resolve/{}/{}", endpoint_, id_, revision_, http::escape_path(file.path)),
                         file.size, offset, size, receive);
  } catch (const http::Refusal& refusal) {
    explain(refusal);
  }
}

void Hub::explain(const http::Refusal& refusal) const {
  fail("cannot pull {}: {}{}{}", id_, refusal.what(), reason_given(refusal.response()),
       advice(refusal.response(), id_));
}

}  // namespace snug::store
