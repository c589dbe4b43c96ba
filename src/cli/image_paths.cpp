#include "cli/image_paths.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "cli/input.h"
#include "image/decode.h"
#include "os/conventions.h"
#include "store/text.h"

namespace snug::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_path = 1024;
constexpr int most_words = 8;  // of a path
constexpr std::string_view quotes = "'\"";

// Past the next extension of an image that ends a word.
std::size_t end_of_name(std::string_view text, std::size_t from) {
  for (std::size_t dot = text.find('.', from); dot != npos; dot = text.find('.', dot + 1)) {
    std::size_t end = dot + 1;
    while (end < text.size() && std::isalnum(static_cast<unsigned char>(text[end])) != 0) ++end;
    const std::string extension = lower_case(text.substr(dot + 1, end - dot - 1));
    if (extension == "png" || extension == "jpg" || extension == "jpeg" || extension == "webp") return end;
  }
  return npos;
}

std::optional<fs::path> existing_file(std::string_view written) {
  std::string unescaped;
  for (std::size_t i = 0; i < written.size(); ++i) {
    if (written[i] == '\\' && i + 1 < written.size()) ++i;
    unescaped += written[i];
  }
  for (std::string path : {std::string(written), unescaped}) {
    if (path.starts_with("~/")) path.replace(0, 1, store::setting(os::home_variable));
    if (std::error_code ignored; fs::is_regular_file(path, ignored)) return path;
  }
  return std::nullopt;
}

// Where a path that ends the text may start, the nearest place first.
std::vector<std::size_t> starts_in(std::string_view text) {
  std::vector<std::size_t> starts;
  for (std::size_t at = text.size(); at-- > 0 && text.size() - at < longest_path && starts.size() < most_words;) {
    if (at == 0 || blanks.find(text[at - 1]) != npos || quotes.find(text[at - 1]) != npos) starts.push_back(at);
  }
  return starts;
}

std::string read_image(const fs::path& path) {
  std::string file = read_small_file(path, image::max_file_bytes);
  try {
    image::read_header(file);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
  return file;
}

// Where a model would otherwise make up what it has not seen.
void warn_of_near_miss(std::string_view word, Console& console) {
  if (existing_file(word)) {
    console.warn(fmt::format("{0} is taken as text: to send the image, write ./{0}", word));
  } else if (std::ranges::any_of(std::array{"/", "./", "../", "~/"},
                                 [&](auto start) { return word.starts_with(start); }) ||
             (os::is_windows && word.find('\\') != npos)) {
    console.warn(fmt::format("{} is taken as text, because there is no such file", word));
  }
}

}  // namespace

std::vector<std::string> take_images(std::string& text, Console& console) {
  std::vector<std::string> images;
  std::string kept;
  Bytes bytes = 0;
  std::string_view rest = text;
  for (std::size_t end = end_of_name(rest, 0); end != npos; end = end_of_name(rest, 0)) {
    const std::string_view head = rest.substr(0, end);
    const std::vector<std::size_t> starts = starts_in(head);
    const auto start = std::ranges::find_if(starts, [&](std::size_t at) {
      return head.find_first_of(os::path_separators, at) != npos && existing_file(head.substr(at));
    });
    std::size_t first = end;
    if (start != starts.end()) {
      first = *start;
      images.push_back(read_image(existing_file(head.substr(first)).value_or("")));
      bytes += images.back().size();
      if (bytes > image::max_file_bytes) {
        fail("the images have more than the limit of {}", format_bytes(image::max_file_bytes));
      }
      if (first > 0 && end < rest.size() && rest[first - 1] == rest[end] && quotes.find(rest[end]) != npos) {
        --first;
        ++end;
      }
    } else if (!starts.empty()) {
      warn_of_near_miss(head.substr(starts.front()), console);
    }
    kept += rest.substr(0, first);
    rest.remove_prefix(end);
  }
  if (!images.empty()) text = trimmed(kept.append(rest));
  return images;
}

}  // namespace snug::cli
