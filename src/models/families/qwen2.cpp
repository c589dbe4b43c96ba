// Qwen 2 and 2.5, and their VL models. Phi-3 is the same pass, with fused tensors and no biases.
#include <algorithm>

#include "base/error.h"
#include "models/families/families.h"

namespace snug::models {
namespace {

ValueId forward(Network& net, const Rotation& rotation) {
  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles(rotation);
  while (net.next_layer()) {
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = net.add(x, net.attend(net.rope(heads, angles, RopePairs::halves)));
    x = net.add(x, net.gated_feed_forward(net.rms_norm(x, "ffn_norm")));
  }
  return net.rms_norm(x, "output_norm");
}

// A head's first pairs turn with a token's time, the next with its row in an image, and the last with its column.
std::vector<std::uint8_t> read_axes(const Settings& settings, int pairs) {
  std::vector<std::int32_t> sections = settings.integers("rope.dimension_sections");
  if (sections.empty()) sections = settings.integers("rope.mrope_section");
  if (sections.empty()) sections = {16, 24, 24};
  sections.resize(3);
  std::vector<std::uint8_t> axes;
  for (const std::uint8_t axis : {0, 1, 2}) axes.insert(axes.end(), std::clamp(sections[axis], 0, pairs + 1), axis);
  if (std::ssize(axes) != pairs) {
    fail("the model's {} must add up to its {} rotated pairs", settings.full_key("rope.dimension_sections"), pairs);
  }
  return axes;
}

}  // namespace

ValueId qwen2(Network& net) { return forward(net, net.rotation()); }

ValueId qwen2vl(Network& net) {
  Rotation rotation = net.rotation(1e6);
  rotation.axes = read_axes(net.settings(), rotation.rotated / 2);
  return forward(net, rotation);
}

}  // namespace snug::models
