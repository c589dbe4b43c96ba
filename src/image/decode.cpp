#include "image/decode.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>
#include <webp/decode.h>

#include <algorithm>
#include <csetjmp>
#include <memory>
#include <new>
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

// libpng's simplified interface would unpack and keep all of a file's texts, which can be gigabytes.
class Png {
 public:
  explicit Png(std::string_view file) : unread_(file) {
    if (reader_.info == nullptr) throw std::bad_alloc();
    guarded([this] {
      png_set_read_fn(reader_.png, this, read);
      png_set_keep_unknown_chunks(reader_.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // all that hold no pixels
      png_read_info(reader_.png, reader_.info);
    });
  }

  Header header() const {
    const Size size{static_cast<int>(png_get_image_width(reader_.png, reader_.info)),
                    static_cast<int>(png_get_image_height(reader_.png, reader_.info))};
    return {.stored = size, .work_bytes = Bytes{32} * size.width};
  }

  void decode(Size size, std::span<std::uint8_t> room) {
    guarded([&] {
      png_set_expand(reader_.png);
      png_set_strip_16(reader_.png);
      png_set_gray_to_rgb(reader_.png);
      png_set_add_alpha(reader_.png, 255, PNG_FILLER_AFTER);
      const int passes = png_set_interlace_handling(reader_.png);
      png_read_update_info(reader_.png, reader_.info);
      const std::size_t row_bytes = png_get_rowbytes(reader_.png, reader_.info);
      SNUG_ASSERT(row_bytes * size.height == room.size());
      for (int row = 0; row < passes * size.height; ++row) {
        png_read_row(reader_.png, &room[row % size.height * row_bytes], nullptr);
      }
    });
  }

 private:
  struct Reader {
    Reader() = default;
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

    static void on_error(png_structp png, const char* cause) {
      static_cast<Reader*>(png_get_error_ptr(png))->error = cause;
      png_longjmp(png, 1);
    }

    std::string error;
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {});
    png_infop info = png_create_info_struct(png);
  };

  static void read(png_structp png, png_bytep into, std::size_t size) {
    std::string_view& unread = static_cast<Png*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, "it is cut short");
    std::copy_n(bytes_of(unread), size, into);
    unread.remove_prefix(size);
  }

  // An error jumps out of `step`, which must therefore own nothing.
  void guarded(const auto& step) {
    if (setjmp(png_jmpbuf(reader_.png)) != 0) fail_as_damaged("PNG", reader_.error);  // NOLINT(cert-err52-cpp)
    step();
  }

  std::string_view unread_;
  Reader reader_;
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
