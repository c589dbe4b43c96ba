#include "engine/image_encoder.h"

#include <algorithm>

#include "image/resize.h"
#include "plan/needs.h"

namespace snug::engine {
namespace {

std::span<std::uint8_t> bytes_of(const memory::Buffer& buffer) {
  return {reinterpret_cast<std::uint8_t*>(buffer.data()), buffer.bytes().size()};
}

image::View decode_at(image::Size size, std::string_view file, graph::Filter filter, const memory::Buffer& result,
                      memory::Ledger& ledger) {
  const image::Header header = image::read_header(file);
  const memory::Buffer whole = ledger.allocate_touched(memory::Tag::scratch, header.pixel_bytes());
  // Untouched, it holds the room for what the library allocates.
  const memory::Buffer work = ledger.allocate(
      memory::Tag::scratch, std::max(header.work_bytes, image::resize_work_bytes(header.upright(), size)));
  return image::resize(image::decode(file, bytes_of(whole)), size, filter, bytes_of(work), bytes_of(result));
}

}  // namespace

ImageEncoder::ImageEncoder(const graph::Vision& vision, std::string_view file, std::span<const os::InputFile> files,
                           cpu::ThreadPool& pool, memory::Ledger& ledger)
    : vision_(&vision),
      files_(files),
      pool_(&pool),
      grid_(image::size_in_tokens(vision, image::read_header(file).upright())) {
  const int unit = vision.token_side();
  const image::Size size{grid_.width * unit, grid_.height * unit};
  const memory::Buffer resized = ledger.allocate_touched(memory::Tag::scratch, 3 * size.area());
  const image::View pixels = decode_at(size, file, vision.filter, resized, ledger);

  order_patches();
  const graph::BatchLimits limits{static_cast<int>(patches_.size()), static_cast<int>(first_patches_.size()),
                                  static_cast<int>(windows_.size())};
  const cpu::BackendOptions options{.shape = {.limits = limits},
                                    .stages = std::vector<bool>(vision.encoder.stages.size(), true),
                                    .ring_slots = plan::encoder_ring_slots};
  backend_.emplace(vision.encoder, files, options, pool, ledger);
  write_patches(pixels);
}

void ImageEncoder::order_patches() {
  const int side = vision_->window > 0 ? vision_->window : std::max(grid_.width, grid_.height);
  first_patches_.resize(grid_.area());
  for (int top = 0; top < grid_.height; top += side) {
    for (int left = 0; left < grid_.width; left += side) {
      const int first = static_cast<int>(patches_.size());
      for (int y = top; y < std::min(top + side, grid_.height); ++y) {
        for (int x = left; x < std::min(left + side, grid_.width); ++x) add_token(y, x);
      }
      windows_.push_back({.first_row = first, .rows = static_cast<int>(patches_.size()) - first});
    }
  }
}

void ImageEncoder::add_token(int y, int x) {
  const int merged = vision_->merged;
  first_patches_[y * grid_.width + x] = static_cast<int>(patches_.size());
  for (int row = y * merged; row < (y + 1) * merged; ++row) {
    for (int column = x * merged; column < (x + 1) * merged; ++column) {
      patches_.push_back(row * grid_.width * merged + column);
      sights_.push_back({.coordinates = {0, row, column}});
    }
  }
}

void ImageEncoder::write_patches(const image::View& pixels) const {
  const std::ptrdiff_t size = vision_->patch_size;
  float* next = backend_->rows_of(vision_->patches);
  for (const graph::Sight& sight : sights_) {
    const auto [time, row, column] = sight.coordinates;
    const std::uint8_t* corner = pixels.origin + size * (row * pixels.down + column * pixels.right);
    for (int colour = 0; colour < 3; ++colour) {
      for (std::ptrdiff_t i = 0; i < size * size; ++i) {
        const std::ptrdiff_t place = i / size * pixels.down + i % size * pixels.right + colour;
        const float level = corner[place];
        *next++ = (level / 255 - vision_->mean[colour]) / vision_->deviation[colour];
      }
    }
  }
}

bool ImageEncoder::advance() {
  const graph::Stage& stage = vision_->encoder.stages[stage_];
  const graph::Run whole{.rows = static_cast<int>(patches_.size())};
  const bool windowed = stage.kind == graph::StageKind::layer && vision_->windowed[stage.layer];
  const graph::Batch batch{patches_, windowed ? std::span<const graph::Run>(windows_) : std::span(&whole, 1),
                           first_patches_, sights_};
  for (std::size_t node = stage.first_node; node < stage.end_node; ++node) backend_->run(node, batch, no_pages_);
  return ++stage_ == vision_->encoder.stages.size();
}

void ImageEncoder::write_rows(std::span<float> rows) {
  if (vision_->projection) return project(rows);
  std::copy_n(backend_->pooled(0).data(), rows.size(), rows.begin());
}

// The kernels want a matrix's rows to be its outputs, and here each is an input's part in all of them.
void ImageEncoder::project(std::span<float> rows) {
  constexpr int parts_at_once = 16;
  const graph::Weight& matrix = *vision_->projection;
  const std::size_t width = matrix.columns;
  std::vector<float> parts(parts_at_once * width);
  std::ranges::fill(rows, 0.0F);
  for (int first = 0; first < matrix.rows; first += parts_at_once) {
    const int count = std::min(parts_at_once, matrix.rows - first);
    for (int i = 0; i < count; ++i) cpu::read_row_from_file(files_, matrix, first + i, {&parts[i * width], width});
    pool_->for_each(static_cast<int>(first_patches_.size()), 1, [&](int token) {
      for (int i = 0; i < count; ++i) {
        const float input = backend_->pooled(token)[first + i];
        for (std::size_t column = 0; column < width; ++column) {
          rows[token * width + column] += input * parts[i * width + column];
        }
      }
    });
  }
}

}  // namespace snug::engine
