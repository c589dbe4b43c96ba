// How a model turns an image into rows that stand in for tokens.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "graph/batch.h"
#include "graph/graph.h"

namespace snug::graph {

enum class Filter { bilinear, bicubic };

struct Vision {
  // Its tokens are an image's patches, whose pixels the caller writes into `patches`. Each patch's number is its place
  // in reading order, and the patches of one of the model's tokens follow one another. The outputs are those tokens.
  Graph encoder;
  ValueId patches{};
  std::vector<bool> windowed;        // by layer: a patch sees only those of its window
  std::optional<Weight> projection;  // of the outputs, if the file has that matrix transposed

  int patch_size = 0;  // pixels a side
  int merged = 0;      // patches a side of a token
  int window = 0;      // tokens a side
  int side = 0;        // in tokens, if every image is stretched to one square
  int least_tokens = 0;
  int most_tokens = 0;
  Filter filter = Filter::bicubic;
  std::array<float, 3> mean{};
  std::array<float, 3> deviation{};

  // In the model's prompt.
  std::string before;
  std::string after;
  bool seen_whole = false;  // an image's tokens see each other, so no pass may end among them

  int token_side() const { return patch_size * merged; }  // in pixels
  int token_patches() const { return merged * merged; }
  int width() const { return projection ? projection->columns : encoder[encoder.pooled].width; }

  // The most windows are those of an image that is one token high.
  BatchLimits limits() const {
    return {most_tokens * token_patches(), most_tokens, window > 0 ? most_tokens / window + 2 : 1};
  }
};

}  // namespace snug::graph
