#include "api/body.h"

#include <zstd.h>

#include <cctype>
#include <memory>

#include "base/strings.h"

namespace snug::api {
namespace {

// The text, its tree and the request made of it exist together for a moment. The prompt's copies come later.
constexpr Bytes cost_of_byte = 4;
constexpr Bytes cost_of_value = 192;

using Take = std::function<void(std::string_view)>;

// At least as many as parsing would make, known before it makes them.
Bytes count_values(std::string_view text) {
  Bytes count = 1;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{')) {
      ++count;
    }
  }
  return count;
}

// JavaScript writes half of a pair for a string that was cut inside an emoji, and Ollama takes it.
void replace_lone_surrogates(std::string& text) {
  constexpr std::size_t escape_size = 6;
  const auto is_half = [&](std::size_t at, std::string_view second_digits) {
    return at + escape_size <= text.size() && text.compare(at, 2, "\\u") == 0 && (text[at + 2] | 0x20) == 'd' &&
           second_digits.find(text[at + 3]) != std::string_view::npos && std::isxdigit(text[at + 4] & 0xff) != 0 &&
           std::isxdigit(text[at + 5] & 0xff) != 0;
  };
  for (std::size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    if (is_half(at, "89abAB") && is_half(at + escape_size, "cdefCDEF")) {
      at += escape_size;
    } else if (is_half(at, "89abcdefABCDEF")) {
      text.replace(at, escape_size, "\\ufffd");
    }
  }
}

// What Windows' shells and curl's -F make of a sound command. The parser would blame only the first character.
void name_common_mistakes(std::string_view text, std::string_view content_type) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail(Failure::usage, "the body is UTF-16, and must be UTF-8");
  }
  if (text.starts_with('\'')) {
    fail(Failure::usage, "the body starts with a single quote, which cmd.exe passes on: use double quotes or a file");
  }
  if (text.starts_with("--") && lower_case(content_type).starts_with("multipart/")) {
    fail(Failure::usage, "the body is a multipart form, and must be JSON");
  }
}

void read_zstd(http::Exchange& exchange, const Take& take) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  std::string plain(32 * KiB, '\0');
  std::size_t awaited = 0;
  exchange.read_body(max_body, [&](std::string_view piece) {
    ZSTD_inBuffer in{piece.data(), piece.size(), 0};
    for (bool more = !piece.empty(); more;) {
      ZSTD_outBuffer out{plain.data(), plain.size(), 0};
      awaited = ZSTD_decompressStream(context.get(), &out, &in);
      if (ZSTD_isError(awaited) != 0) fail(Failure::usage, "the body is not zstd: {}", ZSTD_getErrorName(awaited));
      take({plain.data(), out.pos});
      more = in.pos < in.size || (out.pos == out.size && awaited != 0);
    }
  });
  if (awaited != 0) fail(Failure::usage, "the zstd body is cut short");
}

}  // namespace

BodyBudget::Share::~Share() {
  if (size_ == 0) return;
  budget_.scheduler_.give_back(size_);
  budget_.used_ -= size_;
}

void BodyBudget::Share::grow(Bytes more) {
  if (more == 0) return;
  if (size_ + more > budget_.limit_) {
    throw http::StatusError(413,
                            fmt::format("the request would take more memory than the {} that there is for requests",
                                        format_bytes(budget_.limit_)));
  }
  if (budget_.used_.fetch_add(more) + more > budget_.limit_) {
    budget_.used_ -= more;
    throw http::StatusError(503, fmt::format("the server is busy: other requests hold the {} that there is for them",
                                             format_bytes(budget_.limit_)));
  }
  if (!budget_.scheduler_.set_aside(more, stop_)) {
    budget_.used_ -= more;
    throw http::StatusError(503, "the server is busy: its models have not made room for the request");
  }
  size_ += more;
}

json::Value read_json(http::Exchange& exchange, BodyBudget::Share& share) {
  std::string text;
  const Take take = [&](std::string_view piece) {
    if (text.size() + piece.size() > max_body) {
      throw http::StatusError(413, fmt::format("the request's body unpacks to over {}", format_bytes(max_body)));
    }
    share.grow(piece.size() * cost_of_byte);
    text += piece;
  };
  const std::string encoding = lower_case(exchange.header("Content-Encoding").value_or(""));
  if (encoding == "zstd") {
    read_zstd(exchange, take);
  } else if (encoding.empty() || encoding == "identity") {
    exchange.read_body(max_body, take);
  } else {
    throw http::StatusError(415, "the only Content-Encoding is zstd");
  }
  if (trimmed(text).empty()) fail(Failure::usage, "missing request body: it must be JSON");
  name_common_mistakes(text, exchange.header("Content-Type").value_or(""));
  share.grow(count_values(text) * cost_of_value);
  replace_lone_surrogates(text);
  return json::parse(text);
}

}  // namespace snug::api
