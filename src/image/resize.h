// The size at which a model takes an image, and the way there, both as in the models' own preprocessing.
#pragma once

#include "graph/vision.h"
#include "image/decode.h"

namespace snug::image {

Size size_in_tokens(const graph::Vision& vision, Size pixels);

// Of the image between the two passes.
inline Bytes resize_work_bytes(Size from, Size to) { return 3 * Size{to.width, from.height}.area(); }

// As Pillow does it: across and then down, with a filter that widens as the image shrinks. A pixel has three bytes.
View resize(const View& from, Size to, graph::Filter filter, std::span<std::uint8_t> work,
            std::span<std::uint8_t> result);

}  // namespace snug::image
