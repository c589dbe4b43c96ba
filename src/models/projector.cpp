#include "models/projector.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "gguf/format.h"
#include "gguf/quote.h"
#include "models/families/families.h"

namespace snug::models {
namespace {

constexpr int most_patch_size = 64;
constexpr int most_patches = 1 << 16;

struct Encoder {
  std::string_view projector_type;
  std::array<std::string_view, 2> families;  // llama.cpp's name and Ollama's
  ValueId (*forward)(Network&, graph::Vision&);
};

constexpr std::array encoders = {
    Encoder{"gemma3", {"gemma3", "gemma3"}, gemma3_vision},
    Encoder{"qwen2.5vl_merger", {"qwen2vl", "qwen25vl"}, qwen25_vision},
};

// From the names in llama.cpp's files and in Ollama's, in this order, to those of a text model's.
constexpr auto renamings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"patch_embd.weight.1", "patch_embd_1.weight"},
    {"patch_embd_0.", "token_embd."},
    {"patch_embd.", "token_embd."},
    {"patch_embedding.", "token_embd."},
    {"position_embedding.", "position_embd."},
    {".ln1.", ".attn_norm."},
    {".layer_norm1.", ".attn_norm."},
    {".ln2.", ".ffn_norm."},
    {".layer_norm2.", ".ffn_norm."},
    {".mlp.fc1.", ".ffn_up."},
    {".mlp.fc2.", ".ffn_down."},
    {"post_ln.", "output_norm."},
    {"post_layernorm.", "output_norm."},
    {"merger.ln_q.", "output_norm."},
    {"merger.mlp.", "mm."},
    {"mm.mm_", "mm."},
});

void replace_in(std::string& name, std::string_view from, std::string_view to) {
  if (const std::size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
}

// Early converters gave each of the two matrices the other's name.
void set_feed_forward_right(gguf::Header& header, std::uint64_t width) {
  const gguf::Tensor* up = header.find("blk.0.ffn_up.weight");
  if (up == nullptr || up->shape[0] == width) return;
  for (gguf::Tensor& tensor : header.tensors) {
    const bool is_up = tensor.name.find(".ffn_up.") != std::string::npos;
    replace_in(tensor.name, is_up ? ".ffn_up." : ".ffn_down.", is_up ? ".ffn_down." : ".ffn_up.");
  }
  std::ranges::sort(header.tensors, {}, &gguf::Tensor::name);
}

// The encoder as if it were a text model in a file of its own, whose tokens are patches.
gguf::Header header_of_encoder(const gguf::Header& whole, const std::string& prefix) {
  gguf::Header header;
  for (const auto& [key, value] : whole.metadata.entries()) {
    if (key.starts_with(prefix + ".vision.")) header.metadata.set_value(key.substr(prefix.size() + 1), value);
  }
  for (gguf::Tensor tensor : whole.tensors) {
    if (!gguf::is_projectors(tensor.name)) continue;
    if (tensor.name.starts_with("v.")) tensor.name.erase(0, 2);
    for (const auto& [from, to] : renamings) replace_in(tensor.name, from, to);
    const auto [columns, rows, colours, outputs] = tensor.shape;
    if (outputs > 1) tensor.shape = {columns * rows * colours, outputs, 1, 1};
    header.tensors.push_back(std::move(tensor));
  }
  std::ranges::sort(header.tensors, {}, &gguf::Tensor::name);

  const Settings settings(header.metadata, "vision");
  set_feed_forward_right(header, settings.count("embedding_length", Settings::most_width));
  const float epsilon = settings.positive("attention.layer_norm_epsilon", 1e-6F);
  header.metadata.set("vision.attention.layer_norm_epsilon", epsilon);
  header.metadata.set("vision.attention.layer_norm_rms_epsilon", epsilon);
  // Qwen's files have the model's width here, or nothing.
  header.metadata.set("vision.feed_forward_length",
                      Tensors(header).rows_of("blk.0.ffn_up.weight", Settings::most_width));
  header.metadata.set("vision.context_length", most_patches);
  return header;
}

void read_colours(const gguf::Metadata& metadata, std::string_view key, float least, std::array<float, 3>& colours) {
  const std::optional<std::vector<float>> given = metadata.numbers(key);
  if (!given) return;
  if (given->size() < colours.size()) fail("its {} must have a number for each of three colours", key);
  std::copy_n(given->begin(), colours.size(), colours.begin());
  if (!std::ranges::all_of(colours, [least](float x) { return std::isfinite(x) && x >= least; })) {
    fail("its {} must be finite, and at least {}", key, least);
  }
}

graph::Vision read_vision(const gguf::Header& whole, const graph::Graph& model) {
  const gguf::Metadata& metadata = whole.metadata;
  const bool apart = metadata.contains("clip.vision.block_count");
  const std::string_view type =
      metadata.text("clip.projector_type").value_or(metadata.text("clip.vision.projector_type").value_or("mlp"));
  const auto suits = [&](const Encoder& each) { return std::ranges::count(each.families, model.family) > 0; };
  const auto* encoder = std::ranges::find_if(
      encoders, [&](const Encoder& each) { return apart ? each.projector_type == type : suits(each); });
  if (encoder == encoders.end()) {
    fail("it is of the kind {}, and snug runs only those of Gemma 3 and Qwen2.5-VL",
         gguf::quote(apart ? type : model.family));
  }
  if (!suits(*encoder)) fail("it is for a {} model, and this is a {}", encoder->families[0], model.family);

  const gguf::Header header = header_of_encoder(whole, apart ? "clip" : model.family);
  Network net(header, "vision", Kind::encoder);
  graph::Vision vision{.patch_size = net.settings().count("patch_size", most_patch_size)};
  vision.patches = net.apply(graph::Pick{}, {}, 3 * vision.patch_size * vision.patch_size);
  vision.encoder = net.finish(encoder->forward(net, vision));
  vision.windowed.resize(static_cast<std::size_t>(vision.encoder.layers));
  read_colours(header.metadata, "vision.image_mean", 0, vision.mean);
  read_colours(header.metadata, "vision.image_std", 1e-6F, vision.deviation);

  if (vision.limits().tokens > most_patches) {
    fail("its images have {} patches, and the limit is {}", vision.limits().tokens, most_patches);
  }
  if (const int width = model[model.nodes.front().outputs[0]].width; vision.width() != width) {
    fail("it is for a model that is {} wide, and this one is {}", vision.width(), width);
  }
  return vision;
}

}  // namespace

void add_vision(const gguf::Header& header, graph::Graph& model) {
  if (model.purpose != graph::Purpose::answers) return;
  if (std::ranges::none_of(header.tensors, gguf::is_projectors, &gguf::Tensor::name)) return;
  try {
    model.vision = std::make_shared<graph::Vision>(read_vision(header, model));
  } catch (const Error& error) {
    model.vision_fault = fmt::format("its projector cannot be used: {}", error.what());
  }
}

}  // namespace snug::models
