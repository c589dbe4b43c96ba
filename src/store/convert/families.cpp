#include "store/convert/families.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "gguf/quote.h"
#include "store/convert/limits.h"
#include "store/convert/matcher.h"
#include "store/convert/rope.h"

namespace snug::store::convert {
namespace {

std::uint32_t count(const Json& value, std::int64_t most) { return static_cast<std::uint32_t>(value.integer(1, most)); }

void require_flag(const Json& flag, bool when_missing, bool needed) {
  if (flag.boolean_or(when_missing) != needed) {
    fail("config.json: snug converts such a model only when {} is {}", flag.key(), needed);
  }
}

void require_activation(const Json& activation, std::initializer_list<std::string_view> known) {
  if (activation && std::ranges::find(known, activation.text()) == known.end()) {
    activation.reject(
        fmt::format("is {}, and snug runs this family with {}", gguf::quote(activation.text()), *known.begin()));
  }
}

// What all families but GPT-2 share: RMS norms, RoPE, grouped attention and a gated feed-forward layer.
class Decoder {
 public:
  Decoder(const Json& config, Recipe& recipe, Matcher& match) : config_(config), recipe_(recipe), match_(match) {
    if (is_gemma()) {
      require_activation(config["hidden_activation"], {"gelu_pytorch_tanh"});
    } else {
      require_activation(config["hidden_act"], {"silu", "swish"});
    }
    require_flag(config["use_sliding_window"], false, false);
    recipe.layers = count(config["num_hidden_layers"], max_layers);
    recipe.tied = config["tie_word_embeddings"].boolean_or(is_gemma());
    width_ = count(config["hidden_size"], max_width);
    hidden_ = count(config["intermediate_size"], max_width);
    recipe.set("embedding_length", width_);
    recipe.set("feed_forward_length", hidden_);
    recipe.set("attention.layer_norm_rms_epsilon", static_cast<float>(config["rms_norm_eps"].positive()));
    describe_heads();
    add_rope(recipe, config, head_size_);
    match.embeddings("embed_tokens", {recipe.vocabulary, width_});
    norm("norm", "output_norm", width_);
  }

  template <typename Layer>
  void for_each_layer(Layer layer) {
    for (std::uint32_t i = 0; i < recipe_.layers; ++i) {
      match_.enter_layer("layers", i);
      layer_norms();
      match_.module("self_attn.o_proj", "attn_output", {width_, queries_});
      layer();
    }
  }

  void attention() {
    const bool interleaves = recipe_.architecture == "llama" || recipe_.architecture == "granite";
    const Reordering pairs = {.head_rows = interleaves ? head_size_ : 0};
    match_.module("self_attn.q_proj", "attn_q", {queries_, width_}, pairs);
    match_.module("self_attn.k_proj", "attn_k", {keys_, width_}, pairs);
    match_.module("self_attn.v_proj", "attn_v", {keys_, width_});
  }

  void head_norms() {
    const bool whole = recipe_.architecture == "olmo2";
    norm("self_attn.q_norm", "attn_q_norm", whole ? queries_ : head_size_);
    norm("self_attn.k_norm", "attn_k_norm", whole ? keys_ : head_size_);
  }

  void feed_forward() {
    match_.module("mlp.gate_proj", "ffn_gate", {hidden_, width_});
    match_.module("mlp.up_proj", "ffn_up", {hidden_, width_});
    match_.module("mlp.down_proj", "ffn_down", {width_, hidden_});
  }

  void plain_layers(bool norms_heads) {
    for_each_layer([&] {
      attention();
      if (norms_heads) head_norms();
      feed_forward();
    });
  }

  void fused_layer() {
    match_.weight("self_attn.qkv_proj", "attn_qkv", {queries_ + 2 * keys_, width_});
    match_.weight("mlp.gate_up_proj", "ffn_up", {2 * hidden_, width_});
    match_.weight("mlp.down_proj", "ffn_down", {width_, hidden_});
  }

  void describe_experts() {
    recipe_.experts = count(config_["num_experts"].otherwise(config_["num_local_experts"]), max_experts);
    recipe_.set("expert_count", recipe_.experts);
    recipe_.set("expert_used_count", count(config_["num_experts_per_tok"], recipe_.experts));
    if (const Json own_width = config_["moe_intermediate_size"]) {
      hidden_ = count(own_width, max_width);
      recipe_.set("expert_feed_forward_length", hidden_);
    }
  }

  void experts(const std::string& block, const std::string& gate, const std::string& up, const std::string& down) {
    match_.weight(block + ".gate", "ffn_gate_inp", {recipe_.experts, width_});
    match_.experts(block + ".experts", gate, "ffn_gate_exps", {hidden_, width_});
    match_.experts(block + ".experts", up, "ffn_up_exps", {hidden_, width_});
    match_.experts(block + ".experts", down, "ffn_down_exps", {width_, hidden_});
  }

  void describe_window() {
    const Json window = config_["sliding_window"];
    // llama.cpp reads phi3's key even when there is no window.
    if (window || recipe_.architecture == "phi3") {
      recipe_.set("attention.sliding_window", window ? count(window, max_context) : 0U);
    }
  }

  // With the layers that have it.
  void describe_windows() {
    recipe_.set("attention.sliding_window", count(config_["sliding_window"], max_context));
    constexpr std::string_view key = "attention.sliding_window_pattern";
    if (const Json types = config_["layer_types"]) {
      std::string slides;
      for (const Json& type : types.children()) slides += static_cast<char>(type.text() == "sliding_attention");
      if (slides.size() != recipe_.layers) types.reject("should have an entry for each layer");
      recipe_.metadata.set_value(fmt::format("{}.{}", recipe_.architecture, key),
                                 {gguf::ValueType::boolean, true, slides});
    } else if (const Json period = config_["sliding_window_pattern"]) {
      recipe_.set(key, count(period, max_layers));
    }
  }

  // GGUF has no key for it: its readers know Gemma's 27B models by the count of their layers.
  void require_score_scale(std::uint32_t layers_of_27b) const {
    const std::uint32_t assumed = recipe_.layers == layers_of_27b ? width_ / (queries_ / head_size_) : head_size_;
    const Json stated = config_["query_pre_attn_scalar"];
    if (stated.positive_or(256) != assumed) {
      fail("config.json: snug converts such a model only when query_pre_attn_scalar is {}", assumed);
    }
  }

 private:
  bool is_gemma() const { return recipe_.architecture.starts_with("gemma"); }

  void norm(const std::string& source, const std::string& target, std::uint32_t size) {
    match_.weight(source, target, {size}, {.adds_one = is_gemma()});
  }

  // Llama norms what goes into attention and the feed-forward layer, OLMo what comes out, and Gemma both.
  void layer_norms() {
    const bool olmo = recipe_.architecture == "olmo2";
    if (!olmo) {
      norm("input_layernorm", "attn_norm", width_);
      norm(is_gemma() ? "pre_feedforward_layernorm" : "post_attention_layernorm", "ffn_norm", width_);
    }
    if (olmo || is_gemma()) {
      norm("post_attention_layernorm", "post_attention_norm", width_);
      norm("post_feedforward_layernorm", "post_ffw_norm", width_);
    }
  }

  void describe_heads() {
    const std::uint32_t heads = count(config_["num_attention_heads"], std::min<std::int64_t>(max_heads, width_));
    const Json stated_key_heads = config_["num_key_value_heads"];
    const std::uint32_t key_heads = stated_key_heads ? count(stated_key_heads, heads) : heads;
    if (heads % key_heads != 0) stated_key_heads.reject("should divide num_attention_heads");
    head_size_ = config_["head_dim"] ? count(config_["head_dim"], max_head_size) : width_ / heads;
    queries_ = heads * head_size_;
    keys_ = key_heads * head_size_;
    recipe_.set("attention.head_count", heads);
    recipe_.set("attention.head_count_kv", key_heads);
    recipe_.set("attention.key_length", head_size_);
    recipe_.set("attention.value_length", head_size_);
  }

  const Json& config_;
  Recipe& recipe_;
  Matcher& match_;
  std::uint32_t width_ = 0;
  std::uint32_t hidden_ = 0;  // of the feed-forward layer, or of one expert
  std::uint32_t head_size_ = 0;
  std::uint32_t queries_ = 0;
  std::uint32_t keys_ = 0;
};

void dense(const Json& config, Recipe& recipe, Matcher& match) {
  Decoder model(config, recipe, match);
  if (config["model_type"].text() == "mistral") model.describe_window();
  model.plain_layers(recipe.architecture == "qwen3");
}

void gemma2(const Json& config, Recipe& recipe, Matcher& match) {
  Decoder model(config, recipe, match);
  model.require_score_scale(46);
  model.describe_windows();
  for (const std::string_view cap : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    recipe.set(cap, static_cast<float>(config[cap].positive()));
  }
  model.plain_layers(false);
}

void gemma3(const Json& config, Recipe& recipe, Matcher& match) {
  require_flag(config["use_bidirectional_attention"], false, false);
  recipe.set("rope.scaling.factor", 1.0F);  // unless it is scaled: a file without it is taken for Ollama's
  Decoder model(config, recipe, match);
  model.require_score_scale(62);
  model.describe_windows();
  const Json base =
      config["rope_parameters"]["sliding_attention"]["rope_theta"].otherwise(config["rope_local_base_freq"]);
  recipe.set("rope.freq_base_swa", static_cast<float>(base.positive_or(1e4)));
  if (const Json cap = config["final_logit_softcapping"]) {
    recipe.set("final_logit_softcapping", static_cast<float>(cap.positive()));
  }
  model.plain_layers(true);
}

void granite(const Json& config, Recipe& recipe, Matcher& match) {
  for (const auto& [key, source] :
       {std::pair{"embedding_scale", "embedding_multiplier"}, std::pair{"residual_scale", "residual_multiplier"},
        std::pair{"attention.scale", "attention_multiplier"}, std::pair{"logit_scale", "logits_scaling"}}) {
    recipe.set(key, static_cast<float>(config[source].positive_or(1)));
  }
  Decoder(config, recipe, match).plain_layers(false);
}

void olmo2(const Json& config, Recipe& recipe, Matcher& match) {
  Decoder model(config, recipe, match);
  if (config["model_type"].text() == "olmo3") model.describe_windows();
  model.plain_layers(true);
}

void mixtral(const Json& config, Recipe& recipe, Matcher& match) {
  Decoder model(config, recipe, match);
  model.describe_window();
  model.describe_experts();
  model.for_each_layer([&] {
    model.attention();
    model.experts("block_sparse_moe", "w1", "w3", "w2");
  });
}

void qwen3_moe(const Json& config, Recipe& recipe, Matcher& match) {
  require_flag(config["norm_topk_prob"], false, true);
  Decoder model(config, recipe, match);
  model.describe_experts();
  model.for_each_layer([&] {
    model.attention();
    model.head_norms();
    model.experts("mlp", "gate_proj", "up_proj", "down_proj");
  });
}

void phi3(const Json& config, Recipe& recipe, Matcher& match) {
  Decoder model(config, recipe, match);
  model.describe_window();
  model.for_each_layer([&] { model.fused_layer(); });
}

void gpt2(const Json& config, Recipe& recipe, Matcher& match) {
  require_activation(config["activation_function"], {"gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu"});
  require_flag(config["scale_attn_weights"], true, true);
  require_flag(config["scale_attn_by_inverse_layer_idx"], false, false);
  recipe.layers = count(config["n_layer"], max_layers);
  recipe.tied = config["tie_word_embeddings"].boolean_or(true);
  const std::uint32_t context = count(config["n_positions"], max_context);
  const std::uint32_t width = count(config["n_embd"], max_width);
  const std::uint32_t hidden = config["n_inner"] ? count(config["n_inner"], max_width) : 4 * width;
  recipe.set("context_length", context);
  recipe.set("embedding_length", width);
  recipe.set("feed_forward_length", hidden);
  recipe.set("attention.head_count", count(config["n_head"], max_heads));
  recipe.set("attention.layer_norm_epsilon", static_cast<float>(config["layer_norm_epsilon"].positive_or(1e-5)));

  match.embeddings("wte", {recipe.vocabulary, width});
  match.weight("wpe", "position_embd", {context, width});
  match.module("ln_f", "output_norm", {width});
  const Reordering conv1d = {.transposed = true};
  for (std::uint32_t i = 0; i < recipe.layers; ++i) {
    match.enter_layer("h", i);
    match.module("ln_1", "attn_norm", {width});
    match.module("attn.c_attn", "attn_qkv", {width, 3 * width}, conv1d);
    match.module("attn.c_proj", "attn_output", {width, width}, conv1d);
    match.module("ln_2", "ffn_norm", {width});
    match.module("mlp.c_fc", "ffn_up", {width, hidden}, conv1d);
    match.module("mlp.c_proj", "ffn_down", {hidden, width}, conv1d);
  }
}

// A cross-encoder's head. An embedding model's checkpoint often has a pooler or a head too, and no use for it.
void classifier(Recipe& recipe, Matcher& match, std::uint32_t width) {
  const bool roberta = match.has("classifier.out_proj");
  if (roberta || match.has("classifier")) {
    recipe.pooling = Pooling::rank;
    match.module(roberta ? "classifier.dense" : "pooler.dense", "cls", {width, width});
    match.module(roberta ? "classifier.out_proj" : "classifier", "cls.output", {1, width});
  }
  for (const std::string_view unused : {"pooler.", "cls.", "lm_head."}) match.ignore(unused);
}

void bert(const Json& config, Recipe& recipe, Matcher& match) {
  require_activation(config["hidden_act"], {"gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"});
  require_flag(config["is_decoder"], false, false);
  if (const Json kind = config["position_embedding_type"]; kind.text_or("absolute") != "absolute") {
    kind.reject("should be absolute");
  }
  if (const std::size_t labels = config["id2label"].children().size();
      labels > 1 && (match.has("classifier") || match.has("classifier.out_proj"))) {
    fail("the model is a classifier with {} labels, and snug converts only rerankers, which give one score", labels);
  }
  recipe.layers = count(config["num_hidden_layers"], max_layers);
  recipe.pooling = Pooling::mean;
  const std::uint32_t width = count(config["hidden_size"], max_width);
  const std::uint32_t hidden = count(config["intermediate_size"], max_width);
  const std::uint32_t types = count(config["type_vocab_size"], max_width);
  const std::uint32_t positions = count(config["max_position_embeddings"], max_context);
  // RoBERTa counts positions from after the padding token's id.
  const auto first_position = static_cast<std::uint32_t>(
      config["model_type"].text() == "bert" ? 0 : 1 + config["pad_token_id"].integer(0, std::int64_t{positions} - 2));
  recipe.set("context_length", positions - first_position);
  recipe.set("embedding_length", width);
  recipe.set("feed_forward_length", hidden);
  recipe.set("attention.head_count", count(config["num_attention_heads"], max_heads));
  recipe.set("attention.layer_norm_epsilon", static_cast<float>(config["layer_norm_eps"].positive_or(1e-12)));
  recipe.set("attention.causal", false);
  recipe.metadata.set("tokenizer.ggml.token_type_count", types);

  match.weight("embeddings.word_embeddings", "token_embd", {recipe.vocabulary, width});
  match.weight("embeddings.token_type_embeddings", "token_types", {types, width});
  match.rows_from(first_position, "embeddings.position_embeddings", "position_embd", {positions, width});
  match.module("embeddings.LayerNorm", "token_embd_norm", {width});
  classifier(recipe, match, width);
  for (std::uint32_t i = 0; i < recipe.layers; ++i) {
    match.enter_layer("encoder.layer", i);
    match.module("attention.self.query", "attn_q", {width, width});
    match.module("attention.self.key", "attn_k", {width, width});
    match.module("attention.self.value", "attn_v", {width, width});
    match.module("attention.output.dense", "attn_output", {width, width});
    match.module("attention.output.LayerNorm", "attn_output_norm", {width});
    match.module("intermediate.dense", "ffn_up", {hidden, width});
    match.module("output.dense", "ffn_down", {width, hidden});
    match.module("output.LayerNorm", "layer_output_norm", {width});
  }
}

struct Family {
  std::string_view model_type;    // in config.json
  std::string_view architecture;  // in GGUF
  void (*describe)(const Json& config, Recipe& recipe, Matcher& match);
};

constexpr auto families = std::to_array<Family>({
    {"llama", "llama", dense},
    {"mistral", "llama", dense},
    {"mixtral", "llama", mixtral},
    {"qwen2", "qwen2", dense},
    {"qwen3", "qwen3", dense},
    {"qwen3_moe", "qwen3moe", qwen3_moe},
    {"phi3", "phi3", phi3},
    {"gemma2", "gemma2", gemma2},
    {"gemma3_text", "gemma3", gemma3},
    {"granite", "granite", granite},
    {"olmo2", "olmo2", olmo2},
    {"olmo3", "olmo2", olmo2},
    {"gpt2", "gpt2", gpt2},
    {"bert", "bert", bert},
    {"xlm-roberta", "bert", bert},
});

const Family& family_of(const Json& config) {
  const std::string_view type = config["model_type"].text();
  const auto* found = std::ranges::find(families, type, &Family::model_type);
  if (found != families.end()) return *found;
  fail("snug does not know the architecture {}. It converts {}", gguf::quote(type),
       comma_separated(families, &Family::model_type));
}

}  // namespace

void check_family(const Json& config) {
  family_of(config);
  if (const Json quantized = config["quantization_config"]) {
    fail("the weights are already quantised ({}): use the model's original repository, or a GGUF of it",
         gguf::quote(quantized["quant_method"].text_or("quantization_config")));
  }
}

Recipe make_recipe(const Json& config, const Checkpoint& checkpoint) {
  const Family& family = family_of(config);
  Recipe recipe{std::string(family.architecture)};
  recipe.vocabulary = count(config["vocab_size"], max_vocabulary);
  Matcher match(checkpoint, recipe);
  family.describe(config, recipe, match);
  match.finish();
  recipe.metadata.set("general.architecture", recipe.architecture);
  recipe.set("vocab_size", recipe.vocabulary);
  recipe.set("block_count", recipe.layers);
  return recipe;
}

}  // namespace snug::store::convert
