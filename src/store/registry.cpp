#include "store/registry.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/strings.h"
#include "store/identity.h"
#include "store/text.h"

namespace snug::store {
namespace {

// Only four plain decimal numbers count: resolvers read "010.0.0.1" as 8.0.0.1.
bool is_private_address(const std::string& host) {
  std::istringstream in(host);
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  char dot = 0;
  in >> a >> dot >> b >> dot >> c >> dot >> d;
  if (host != fmt::format("{}.{}.{}.{}", a, b, c, d) || std::max({b, c, d}) > 255) return false;
  return a == 127 || a == 10 || (a == 192 && b == 168) || (a == 172 && b >= 16 && b < 32);
}

bool is_private(std::string_view host_and_port) {
  const std::string host = lower_case(host_and_port.substr(0, host_and_port.find(':')));
  if (host.find('.') == std::string::npos) return host.front() >= 'a';  // a lone number is an address
  return host.ends_with(".localhost") || host.ends_with(".local") || host.ends_with(".internal") ||
         host.ends_with(".home.arpa") || is_private_address(host);
}

// The value of `key` in: Bearer realm="...",service="...",scope="..."
std::string challenge_value(std::string_view challenge, std::string_view key) {
  for (std::size_t equals = challenge.find('='); equals != std::string_view::npos; equals = challenge.find('=')) {
    const std::string_view before = trimmed(challenge.substr(0, equals));
    challenge = trimmed(challenge.substr(equals + 1));
    const bool quoted = challenge.starts_with('"');
    if (quoted) challenge.remove_prefix(1);
    const std::string_view value = challenge.substr(0, challenge.find(quoted ? '"' : ','));
    if (lower_case(before.substr(before.find_last_of(" ,") + 1)) == key) return std::string(value);
    challenge.remove_prefix(std::min(challenge.size(), value.size() + 1));
  }
  return "";
}

// The keys are in the order in which Ollama signs them.
std::string token_url(const std::string& realm, std::string_view challenge) {
  std::string url = fmt::format("{}{}nonce={}", realm, realm.find('?') == std::string::npos ? '?' : '&', make_nonce());
  std::istringstream scopes(challenge_value(challenge, "scope"));
  for (std::string scope; scopes >> scope;) url += "&scope=" + http::escape(scope);
  const auto now = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  return fmt::format("{}&service={}&ts={}", url, http::escape(challenge_value(challenge, "service")), now);
}

}  // namespace

Remote remote_of(const Name& name, bool insecure) {
  const std::string mirror = lower_case(name.host) == Name().host ? http::address_setting("SNUG_REGISTRY") : "";
  if (mirror.empty()) return {name, (insecure && is_private(name.host) ? "http://" : "https://") + name.host};
  return {name, mirror};
}

Registry::Registry(Remote remote, std::function<void()> waiting, std::chrono::seconds patience)
    : remote_(std::move(remote)), client_({"", patience, std::move(waiting)}) {}

Registry::Registry(const Registry& other, std::function<void()> waiting) : Registry(other.remote_, std::move(waiting)) {
  token_ = other.token_;
}

std::string Registry::url(std::string_view path) const {
  return fmt::format("{}/v2/{}/{}/{}", remote_.origin, remote_.name.space, remote_.name.model, path);
}

bool Registry::is_own(std::string_view url) const { return http::origin_of(url) == http::origin_of(remote_.origin); }

void Registry::with_token(const std::string& url, const std::function<void()>& job) {
  client_.set_token(is_own(url) ? token_ : "");
  try {
    return job();
  } catch (const http::Refusal& refusal) {
    if (refusal.response().status != 401 || !is_own(url)) throw;
    answer_challenge(refusal);
  }
  client_.set_token(token_);
  job();
}

void Registry::answer_challenge(const http::Refusal& refusal) {
  const std::string challenge = refusal.response().header("www-authenticate");
  if (!lower_case(challenge).starts_with("bearer ")) throw http::Refusal(refusal);
  const std::string realm = challenge_value(challenge, "realm");
  // Or else any host could have the user's key sign for another.
  if (!is_own(realm)) fail("{} asks to sign in at another host, {}", remote_.origin, printable(realm));

  http::Request request = {.url = token_url(realm, challenge)};
  if (const auto signature = sign_token_request(request.url)) request.headers = {"Authorization: " + *signature};
  client_.set_token("");
  token_ = token_in_answer(client_.send(request, MiB).body);
  if (token_.empty() || !http::is_fit_for_token(token_)) {
    fail("{} did not answer with a token", printable(realm));
  }
}

http::Response Registry::send(const http::Request& request) {
  http::Response response;
  with_token(request.url, [&] { response = client_.send(request, MiB); });
  return response;
}

std::string Registry::manifest() {
  try {
    return send({.url = url("manifests/" + remote_.name.tag),
                 .headers = {fmt::format("Accept: {}", manifest_media_type)}})
        .body;
  } catch (const http::Refusal& refusal) {
    if (refusal.response().status != 404) explain("pull", refusal);
    const Name& name = remote_.name;
    const bool may_be_on_hub = name.host == Name().host && name.space != Name().space;
    fail("{} is neither a file nor a model at {}. For a model on Hugging Face, use hf.co/{}", name.text(),
         http::origin_of(remote_.origin), may_be_on_hub ? name.text() : "OWNER/REPO[:QUANT]");
  } catch (const Error& error) {
    fail(error.failure(), "cannot pull {}: {}", remote_.name.text(), error.what());
  }
}

bool Registry::stream(const Layer& layer, Bytes offset, Bytes size, const Receiver& receive) {
  const std::string address = url("blobs/sha256:" + layer.sha256);
  const Bytes end = offset + size;
  const Receiver count = [&](std::span<const std::byte> piece) {
    receive(piece);
    offset += piece.size();
  };
  for (bool ranged = false;;) {
    const Bytes start = offset;
    try {
      with_token(address, [&] { ranged = client_.stream(address, layer.size, offset, end - offset, count); });
      return ranged;
    } catch (const http::Refusal& refusal) {
      // A token that brought something was good, and has run out since.
      if (refusal.response().status != 401 || offset == start) explain("pull", refusal);
    }
  }
}

void Registry::explain(std::string_view action, const http::Refusal& refusal) const {
  const http::Response& response = refusal.response();
  const std::string_view body = trimmed(response.body);
  const bool denied = response.status == 401 || response.status == 403;
  fail("cannot {} {}: {}{}{}", action, remote_.name.text(), refusal.what(),
       body.empty() || body.starts_with('<') ? "" : " (" + printable(body) + ")",
       denied ? ". Check the name, and that the registry knows your key, ~/.ollama/id_ed25519.pub" : "");
}

}  // namespace snug::store
