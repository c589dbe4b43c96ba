// The image encoders. Each has its patches' pixels in `vision.patches`, and says there how they are to be cut.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "models/families/families.h"

namespace snug::models {
namespace {

constexpr int most_merged = 8;
constexpr int most_image_tokens = 4096;

// A row for each token, with those of its patches side by side.
ValueId merge_patches(Network& net, ValueId x, const graph::Vision& vision) {
  net.graph().pooling = graph::Pooling::first;
  x = net.select_outputs(x);
  net.graph().values.back().width *= vision.token_patches();
  return x;
}

ValueId mean_of_parts(Network& net, ValueId x, int parts) {
  const int width = net.width_of(x) / parts;
  const auto part = [&](int index) { return net.pick({x}, 1, {{0, index * width, width, width}}); };
  ValueId sum = part(0);
  for (int index = 1; index < parts; ++index) sum = net.add(sum, part(index));
  return net.scale(sum, 1 / static_cast<float>(parts));
}

// Half of a head's pairs turn with the patch's row, and half with its column.
ValueId grid_angles(Network& net) {
  const int head_size = net.attention().key_size;
  if (head_size % 4 != 0) fail("its heads have {} numbers, which is no multiple of 4", head_size);
  const std::vector<float> frequencies =
      angles_of({.rotated = head_size / 2, .base = net.rotation().base, .original_context = 1}).frequencies;
  graph::RopeAngles angles;
  for (const std::uint8_t axis : {1, 2}) {
    angles.frequencies.insert(angles.frequencies.end(), frequencies.begin(), frequencies.end());
    angles.axes.resize(angles.frequencies.size(), axis);
  }
  return net.apply(std::move(angles), {}, head_size);
}

std::vector<bool> windowed_layers(Network& net) {
  const std::vector<std::int32_t> whole = net.settings().integers("fullatt_block_indexes");
  const int period = net.settings().count("n_wa_pattern", Settings::most_layers, 8);
  std::vector<bool> windowed(static_cast<std::size_t>(net.graph().layers));
  for (int layer = 0; layer < net.graph().layers; ++layer) {
    windowed[layer] = whole.empty() ? (layer + 1) % period != 0 : std::ranges::count(whole, layer) == 0;
  }
  return windowed;
}

}  // namespace

// SigLIP, on a square.
ValueId gemma3_vision(Network& net, graph::Vision& vision) {
  constexpr int most_side = 32;
  vision.merged = net.settings().count("projector.scale_factor", most_merged, 4);
  const int unit = vision.token_side();
  const int pixels = net.settings().count("image_size", most_side * unit);
  if (pixels % unit != 0) fail("its images are {} pixels wide, which is no multiple of {}", pixels, unit);
  vision.side = pixels / unit;
  vision.least_tokens = vision.most_tokens = vision.side * vision.side;
  vision.filter = graph::Filter::bilinear;
  vision.mean = vision.deviation = {0.5F, 0.5F, 0.5F};
  vision.before = "\n\n<start_of_image>";
  vision.after = "<end_of_image>\n\n";
  vision.seen_whole = true;

  const graph::WeightId places = net.add_weight(
      net.tensors().take("position_embd.weight", graph::Use::table, net.width(), vision.limits().tokens));
  ValueId x = net.project(vision.patches, "token_embd", net.width());
  x = net.add(x, net.apply(graph::Embed{places}, {}, net.width()));
  while (net.next_layer()) {
    x = net.add(x, net.attend(net.project_heads(net.layer_norm(x, "attn_norm"))));
    x = net.add(x, net.gelu_feed_forward(net.layer_norm(x, "ffn_norm")));
  }
  x = mean_of_parts(net, merge_patches(net, net.layer_norm(x, "output_norm"), vision), vision.token_patches());

  const std::string projection = "mm.input_projection.weight";
  vision.projection = net.tensors().take(projection, graph::Use::table,
                                         net.tensors().columns_of(projection, Settings::most_width), net.width());
  return net.rms_norm(x, "mm.soft_emb_norm");
}

// Qwen2.5-VL's, which keeps an image's shape.
ValueId qwen25_vision(Network& net, graph::Vision& vision) {
  const Settings& settings = net.settings();
  vision.merged = settings.count("spatial_merge_size", most_merged, 2);
  const int unit = vision.token_side();
  const auto tokens = [&](std::string_view key, int fallback) {
    const int pixels = settings.count(key, std::numeric_limits<int>::max(), fallback * unit * unit);
    return std::clamp(pixels / (unit * unit), 1, most_image_tokens);
  };
  vision.most_tokens = tokens("image_max_pixels", 1280);
  vision.least_tokens = std::min(tokens("image_min_pixels", 4), vision.most_tokens);
  vision.window = std::max(settings.count("window_size", Settings::most_width, 112) / unit, 1);
  vision.windowed = windowed_layers(net);
  vision.mean = {0.48145466F, 0.4578275F, 0.40821073F};
  vision.deviation = {0.26862954F, 0.26130258F, 0.27577711F};
  vision.before = "<|vision_start|>";
  vision.after = "<|vision_end|>";

  // An image is a film of two equal frames.
  ValueId x = net.project(vision.patches, "token_embd", net.width());
  x = net.add(x, net.project(vision.patches, "patch_embd_1", net.width()));
  const ValueId angles = grid_angles(net);
  while (net.next_layer()) {
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = net.add(x, net.attend(net.rope(heads, angles, RopePairs::halves)));
    x = net.add(x, net.gated_feed_forward(net.rms_norm(x, "ffn_norm")));
  }
  x = merge_patches(net, net.rms_norm(x, "output_norm"), vision);
  const int merged = net.width_of(x);
  const graph::GatedMatmul up{.up = net.take_linear("mm.0", merged, merged), .activation = graph::Activation::gelu};
  x = net.apply(up, {x}, merged);
  return net.project(x, "mm.2", net.tensors().rows_of("mm.2.weight", Settings::most_width));
}

}  // namespace snug::models
