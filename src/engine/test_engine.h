// An engine on a small model with random weights, for tests.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <map>

#include "engine/engine.h"
#include "models/models.h"
#include "models/test_model.h"

namespace snug::engine::test {

// Counted by the `operator new` of engine_test.cpp.
inline std::atomic<long> allocations = 0;

struct Answer {
  std::vector<Token> tokens;
  std::vector<float> logits;  // of all steps
  std::optional<Finish> finish;
  std::string error;

  bool operator==(const Answer&) const = default;
};

inline constexpr Token end_token = 2;

inline std::string text_of(const Answer& answer) {
  std::string text;
  for (const Token token : answer.tokens) text += static_cast<char>('!' + token - 3);
  return text;
}

inline Request request(RequestId id, int prompt_size, int max_tokens) {
  Request made{.id = id, .sampling = {.seed = id}, .max_tokens = max_tokens};
  std::mt19937 random(id);
  for (int i = 0; i < prompt_size; ++i) made.prompt.push_back(static_cast<Token>(random() % 100));
  return made;
}

// Two recurrent layers, and one that attends between them.
inline gguf::Header hybrid_header(std::uint64_t vocabulary) {
  gguf::Header header;
  header.metadata.set("general.architecture", "qwen35");
  header.metadata.set("qwen35.attention.layer_norm_rms_epsilon", 1e-5F);
  const std::map<std::string, std::uint32_t> counts = {
      {"block_count", 3},          {"context_length", 1024}, {"embedding_length", 64}, {"feed_forward_length", 32},
      {"attention.head_count", 2}, {"ssm.conv_kernel", 4},   {"ssm.state_size", 32},   {"ssm.group_count", 1},
      {"ssm.inner_size", 64},      {"ssm.time_step_rank", 2}};
  for (const auto& [key, count] : counts) header.metadata.set("qwen35." + key, count);

  std::string block;
  const auto add = [&](const std::string& name, std::uint64_t columns, std::uint64_t rows = 1) {
    const gguf::Type type = columns < 32 || rows == 1 ? gguf::Type::f32 : gguf::Type::q8_0;
    header.tensors.push_back(
        {block + name + (rows == 1 && columns == 2 ? "" : ".weight"), type, {columns, rows, 1, 1}});
  };
  for (const char* name : {"token_embd", "output"}) add(name, 64, vocabulary);
  add("output_norm", 64);
  for (int layer = 0; layer < 3; ++layer) {
    block = fmt::format("blk.{}.", layer);
    for (const char* name : {"attn_norm", "post_attention_norm"}) add(name, 64);
    for (const char* name : {"ffn_gate", "ffn_up"}) add(name, 64, 32);
    add("ffn_down", 32, 64);
    add(layer == 1 ? "attn_q" : "attn_qkv", 64, 128);
    if (layer == 1) {
      for (const char* name : {"attn_k", "attn_v", "attn_output"}) add(name, 64, 64);
      for (const char* name : {"attn_q_norm", "attn_k_norm"}) add(name, 32);
    } else {
      for (const char* name : {"attn_gate", "ssm_out"}) add(name, 64, 64);
      for (const char* name : {"ssm_alpha", "ssm_beta"}) add(name, 64, 2);
      for (const char* name : {"ssm_a", "ssm_dt"}) add(name, 2);
      add("ssm_conv1d", 4, 128);
      add("ssm_norm", 32);
    }
  }
  return header;
}

// Its states fade slowly, where random rates would make them grow without bound.
inline graph::Graph write_hybrid(std::uint64_t vocabulary, const std::filesystem::path& path) {
  models::test::write_model(hybrid_header(vocabulary), path);
  const gguf::Header header = gguf::open({&path, 1}).header;
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  for (const char* name : {"blk.0.ssm_a", "blk.2.ssm_a"}) {
    const std::array slow_decays = {-0.001F, -0.02F};
    file.seekp(static_cast<std::streamoff>(header.find(name)->offset));
    file.write(reinterpret_cast<const char*>(slow_decays.data()), sizeof slow_decays);
  }
  return models::build_graph(header);
}

// The parameter is the number of experts.
class EngineTest : public testing::TestWithParam<std::uint32_t> {
 protected:
  EngineTest() {
    gguf::Header header = models::test::make_header({.experts = GetParam()});
    std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};  // the last of the model's 100 have no text
    for (char c = '!'; c <= '~'; ++c) tokens.emplace_back(1, c);
    header.metadata.set("tokenizer.ggml.model", "llama");
    header.metadata.set("tokenizer.ggml.tokens", tokens);
    use(header);
  }
  ~EngineTest() override { std::filesystem::remove(path); }

  void use(const gguf::Header& header) {
    models::test::write_model(header, path);
    model = models::build_graph(gguf::open({&path, 1}).header);
  }

  plan::Plan plan_for(const plan::Wishes& wishes) const {
    const plan::Machine machine{.host = {GiB, GiB, 0, "", 1e9, 1}};
    auto plan = std::get<plan::Plan>(plan::make_plan(model, machine, wishes));
    plan.cushion = 0;  // or another thread would read the room too
    return plan;
  }

  plan::Plan make_plan(int parallel = 1) const { return plan_for({.context = 256, .parallel = parallel}); }

  Engine& load(const plan::Plan& plan, Speculation speculation = {}) {
    loaded.reset();
    const auto read_room = [this] {
      return memory::Room{readings++ == refused_reading || (is_refused && is_refused()) ? 0 : GiB, "a neighbour"};
    };
    return loaded.emplace(model, gguf::open({&path, 1}).parts, plan, ignore_progress, read_room,
                          std::move(speculation));
  }

  static void note(std::span<const Event> events, std::map<RequestId, Answer>& answers) {
    for (const Event& event : events) {
      Answer& answer = answers[event.id];
      if (event.token) answer.tokens.push_back(*event.token);
      answer.logits.insert(answer.logits.end(), event.logits.begin(), event.logits.end());
      answer.finish = event.finish;
      answer.error = event.error;
    }
  }

  static std::map<RequestId, Answer> answer_all(Engine& engine, const std::vector<Request>& requests) {
    for (const Request& each : requests) engine.submit(each);
    std::map<RequestId, Answer> answers;
    while (!engine.idle()) note(engine.step(), answers);
    return answers;
  }

  Answer alone(const Request& one) { return answer_all(load(make_plan()), {one})[one.id]; }

  const std::filesystem::path path = models::test::temporary_path();
  graph::Graph model;
  std::function<bool()> is_refused;
  int readings = 0;
  int refused_reading = -1;
  std::optional<Engine> loaded;
};

}  // namespace snug::engine::test
