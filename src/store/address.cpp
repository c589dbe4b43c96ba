#include <curl/curl.h>

#include "base/strings.h"
#include "store/http.h"
#include "store/text.h"

namespace snug::store::http {
namespace {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

}  // namespace

bool has_scheme(std::string_view text) {
  const std::string lower = lower_case(text);
  return lower.starts_with("https://") || lower.starts_with("http://");
}

std::string address_setting(const char* variable) {
  std::string url = setting(variable);
  if (!url.empty() && !has_scheme(url)) fail(Failure::usage, "{} must start with https:// or http://", variable);
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string escape(const std::string& text) {
  const CurlText escaped(curl_easy_escape(nullptr, text.c_str(), 0), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (std::size_t start = 0; start <= path.size();) {
    const std::string part(path.substr(start, path.find('/', start) - start));
    escaped.append(start == 0 ? "" : "/").append(escape(part));
    start += part.size() + 1;
  }
  return escaped;
}

std::string origin_of(std::string_view url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, std::string(url).c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const CurlText owner(text, curl_free);
    return lower_case(text == nullptr ? "" : text);
  };
  const std::string port = part(CURLUPART_PORT);
  return fmt::format("{}://{}{}{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

}  // namespace snug::store::http
