// Llama-shaped models for tests: a header alone, of any size, or a small file with random weights.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "gguf/test_weights.h"
#include "gguf/writer.h"
#include "graph/graph.h"

namespace snug::models::test {

struct Shape {
  std::uint32_t layers = 2;
  std::uint32_t width = 64;
  std::uint32_t hidden = 96;
  std::uint32_t heads = 4;
  std::uint32_t kv_heads = 2;
  std::uint32_t vocabulary = 100;
  std::uint32_t context = 512;
  std::uint32_t experts = 0;
  gguf::Type type = gguf::Type::q8_0;
};

// Where no other test writes.
inline std::filesystem::path temporary_path() {
  return std::filesystem::temp_directory_path() / ("snug-" + std::to_string(std::random_device()()) + ".gguf");
}

// Gives the tensors their places, and returns the file's first bytes.
inline std::string settle(gguf::Header& header) {
  std::ranges::sort(header.tensors, {}, &gguf::Tensor::name);
  return gguf::lay_out(header.metadata, header.tensors).header;
}

inline gguf::Header make_header(const Shape& shape) {
  gguf::Header header;
  gguf::Metadata& metadata = header.metadata;
  metadata.set("general.architecture", "llama");
  metadata.set("llama.block_count", shape.layers);
  metadata.set("llama.context_length", shape.context);
  metadata.set("llama.embedding_length", shape.width);
  metadata.set("llama.feed_forward_length", shape.hidden);
  metadata.set("llama.attention.head_count", shape.heads);
  metadata.set("llama.attention.head_count_kv", shape.kv_heads);
  metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  metadata.set("llama.expert_count", shape.experts);
  metadata.set("llama.expert_used_count", std::min(shape.experts, 2U));

  const auto add = [&](const std::string& name, std::uint64_t columns, std::uint64_t rows = 1,
                       std::uint64_t experts = 1) {
    header.tensors.push_back({name + ".weight", rows == 1 ? gguf::Type::f32 : shape.type, {columns, rows, experts, 1}});
  };
  add("token_embd", shape.width, shape.vocabulary);
  add("output_norm", shape.width);
  add("output", shape.width, shape.vocabulary);
  for (std::uint32_t layer = 0; layer < shape.layers; ++layer) {
    const std::string block = "blk." + std::to_string(layer) + ".";
    const auto feed_forward = [&](const char* name) { return block + name + (shape.experts > 0 ? "_exps" : ""); };
    for (const char* name : {"attn_norm", "ffn_norm"}) add(block + name, shape.width);
    for (const char* name : {"attn_q", "attn_output"}) add(block + name, shape.width, shape.width);
    for (const char* name : {"attn_k", "attn_v"})
      add(block + name, shape.width, shape.width / shape.heads * shape.kv_heads);
    for (const char* name : {"ffn_gate", "ffn_up"})
      add(feed_forward(name), shape.width, shape.hidden, std::max(shape.experts, 1U));
    add(feed_forward("ffn_down"), shape.hidden, shape.width, std::max(shape.experts, 1U));
    if (shape.experts > 0) add(block + "ffn_gate_inp", shape.width, shape.experts);
  }
  settle(header);
  return header;
}

inline void write_model(gguf::Header header, const std::filesystem::path& path) {
  std::mt19937 random(1);
  std::ofstream file(path, std::ios::binary);
  file << settle(header);
  for (const gguf::Tensor& tensor : header.tensors) {
    const auto bytes =
        gguf::test::random_weights(tensor.type, tensor.weights(), tensor.type == gguf::Type::f32 ? 1 : 0.01F, random);
    file.seekp(static_cast<std::streamoff>(tensor.offset));
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
}

inline void give_window(graph::Graph& model, int window, const std::vector<int>& layers) {
  for (graph::Node& node : model.nodes) {
    auto* attention = std::get_if<graph::Attention>(&node.operation);
    if (attention != nullptr && std::ranges::count(layers, node.layer) > 0) attention->window = window;
  }
}

}  // namespace snug::models::test
