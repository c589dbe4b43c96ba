#include "image/decode.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>
#include <webp/decode.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace snug::image {
namespace {

const std::uint8_t* bytes_of(std::string_view file) { return reinterpret_cast<const std::uint8_t*>(file.data()); }

[[noreturn]] void fail_as_damaged(std::string_view format, std::string_view cause) {
  fail(Failure::usage, "the {} file cannot be decoded: {}", format, cause);
}

class Jpeg {
 public:
  explicit Jpeg(std::string_view file) : file_(file) {}

  Header header() const {
    Header header{.orientation = orientation()};
    int sampling = 0;
    int colours = 0;
    check(tjDecompressHeader3(decoder_.get(), bytes_of(file_), file_.size(), &header.stored.width,
                              &header.stored.height, &sampling, &colours));
    if (colours == TJCS_CMYK || colours == TJCS_YCCK) fail_as_damaged("JPEG", "its colours are CMYK");
    // A file of several scans is held whole, in two bytes for each sample.
    header.work_bytes = (sampling == TJSAMP_420 || sampling == TJSAMP_GRAY ? 3 : 6) * header.stored.area();
    return header;
  }

  void decode(Size size, std::span<std::uint8_t> room) const {
    check(tjDecompress2(decoder_.get(), bytes_of(file_), file_.size(), room.data(), size.width, 0, size.height,
                        TJPF_RGBA, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  }

 private:
  // Cameras write stray bytes that are warned of and do no harm, but a file that is cut short lacks pixels.
  void check(int status) const {
    if (status == 0) return;
    const bool warning = tjGetErrorCode(decoder_.get()) == TJERR_WARNING;
    const std::string cause = tjGetErrorStr2(decoder_.get());
    if (!warning || lower_case(cause).find("premature end") != std::string::npos) fail_as_damaged("JPEG", cause);
  }

  int orientation() const {
    const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
        exif_data_new_from_data(bytes_of(file_), static_cast<unsigned>(file_.size())), exif_data_unref);
    const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
    if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
    const int code = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
    return code >= 1 && code <= 8 ? code : 1;
  }

  std::string_view file_;
  std::unique_ptr<void, decltype(&tjDestroy)> decoder_{tjInitDecompress(), tjDestroy};
};

class Png {
 public:
  explicit Png(std::string_view file) { check(png_image_begin_read_from_memory(&image_, file.data(), file.size())); }
  Png(const Png&) = delete;
  Png& operator=(const Png&) = delete;
  ~Png() { png_image_free(&image_); }

  Header header() const {
    return {.stored = {static_cast<int>(image_.width), static_cast<int>(image_.height)},
            .work_bytes = Bytes{32} * image_.width};
  }

  void decode(Size /*size*/, std::span<std::uint8_t> room) {
    image_.format = PNG_FORMAT_RGBA;
    image_.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    check(png_image_finish_read(&image_, nullptr, room.data(), 0, nullptr));
  }

 private:
  void check(int sound) const {
    if (sound == 0) fail_as_damaged("PNG", image_.message);
  }

  png_image image_{.version = PNG_IMAGE_VERSION};
};

class Webp {
 public:
  explicit Webp(std::string_view file) : file_(file) {}

  Header header() const {
    WebPBitstreamFeatures features{};
    if (WebPGetFeatures(bytes_of(file_), file_.size(), &features) != VP8_STATUS_OK) {
      fail_as_damaged("WebP", "its header is damaged");
    }
    if (features.has_animation != 0) fail_as_damaged("WebP", "it is an animation");
    const Size size{features.width, features.height};
    return {.stored = size, .work_bytes = 6 * size.area()};
  }

  void decode(Size size, std::span<std::uint8_t> room) const {
    if (WebPDecodeRGBAInto(bytes_of(file_), file_.size(), room.data(), room.size(), 4 * size.width) == nullptr) {
      fail_as_damaged("WebP", "it is damaged or cut short");
    }
  }

 private:
  std::string_view file_;
};

template <class Use>
auto with_decoder(std::string_view file, const Use& use) {
  if (file.starts_with("\xff\xd8\xff")) return use(Jpeg(file));
  if (file.starts_with("\x89PNG")) return use(Png(file));
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP") return use(Webp(file));
  fail(Failure::usage, "the file is not a JPEG, PNG or WebP image");
}

void lay_on_white(std::span<std::uint8_t> pixels) {
  for (std::size_t at = 0; at < pixels.size(); at += 4) {
    const int alpha = pixels[at + 3];
    if (alpha == 255) continue;
    for (std::uint8_t& colour : pixels.subspan(at, 3)) {
      colour = static_cast<std::uint8_t>((colour * alpha + 255 * (255 - alpha) + 127) / 255);
    }
  }
}

View upright_view(const Header& header, const std::uint8_t* pixels) {
  View view{pixels, header.upright(), 4, std::ptrdiff_t{4} * header.stored.width};
  if (header.orientation > 4) std::swap(view.right, view.down);
  const int turn = (header.orientation - 1) % 4;
  if (turn == 1 || turn == 2) view.origin += std::exchange(view.right, -view.right) * (view.size.width - 1);
  if (turn == 2 || turn == 3) view.origin += std::exchange(view.down, -view.down) * (view.size.height - 1);
  return view;
}

}  // namespace

Header read_header(std::string_view file) {
  const Header header = with_decoder(file, [](const auto& decoder) { return decoder.header(); });
  const auto [width, height] = header.stored;
  if (width < 1 || height < 1) fail(Failure::usage, "the file has no pixels");
  if (header.stored.area() > max_pixels) {
    fail(Failure::usage, "the file has {} x {} pixels, and the limit is {} in all", width, height, max_pixels);
  }
  if (std::max(width, height) > max_aspect * std::min(width, height)) {
    fail(Failure::usage, "the file has {} x {} pixels, and one side may be at most {} times the other", width, height,
         max_aspect);
  }
  return header;
}

View decode(std::string_view file, std::span<std::uint8_t> room) {
  const Header header = read_header(file);
  SNUG_ASSERT(room.size() == header.pixel_bytes());
  with_decoder(file, [&](auto&& decoder) { decoder.decode(header.stored, room); });
  lay_on_white(room);
  return upright_view(header, room.data());
}

}  // namespace snug::image
