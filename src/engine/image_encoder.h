// One image on its way through the encoder, on the CPU.
//
// The weights are read from the disk each time: for each of their bytes there are thousands of multiplications, which
// take longer. So between images the encoder holds no memory at all.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backends/cpu/backend.h"
#include "graph/vision.h"
#include "image/decode.h"

namespace snug::engine {

class ImageEncoder {
 public:
  // Decodes the file, and throws Failure::usage if that is damaged. The other arguments must outlive it.
  ImageEncoder(const graph::Vision& vision, std::string_view file, std::span<const os::InputFile> files,
               cpu::ThreadPool& pool, memory::Ledger& ledger);

  // Runs a layer, and returns whether that was the last.
  bool advance();

  // A row for each token, in reading order.
  void write_rows(std::span<float> rows);

 private:
  void order_patches();
  void add_token(int y, int x);
  void write_patches(const image::View& pixels) const;
  void project(std::span<float> rows);

  const graph::Vision* vision_;
  std::span<const os::InputFile> files_;
  cpu::ThreadPool* pool_;
  image::Size grid_;  // in tokens

  // Window after window.
  std::vector<Token> patches_;
  std::vector<graph::Sight> sights_;
  std::vector<graph::Run> windows_;
  std::vector<int> first_patches_;  // of each token, in reading order

  backends::PageTable no_pages_{1};
  std::optional<cpu::Backend> backend_;
  std::size_t stage_ = 0;
};

}  // namespace snug::engine
