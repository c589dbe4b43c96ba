// A model's forward pass, as coarse operations on rows of floats.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "gguf/types.h"

namespace snug::graph {

inline constexpr int max_head_size = 576;
inline constexpr int max_experts = 1024;

// Indices into Graph::weights and Graph::values.
enum class WeightId : std::uint32_t {};
enum class ValueId : std::uint32_t {};

struct Location {
  std::uint32_t part = 0;  // which of the model's files
  Bytes offset = 0;
};

enum class Use {
  matrix,  // multiplied, and perhaps also looked up by the row
  table,   // only looked up by the row
  vector,  // read whole: a norm's scale, or a bias
};

// A tensor, or a run of its rows.
struct Weight {
  std::string name;
  gguf::Type type = gguf::Type::f32;
  Use use = Use::matrix;
  int columns = 0;
  int rows = 0;
  std::vector<Location> experts;  // where each expert's rows start; a dense weight is its own only expert

  Bytes row_bytes() const { return gguf::byte_size(type, static_cast<std::uint64_t>(columns)); }
};

enum class Rows {
  tokens,   // one for each token of the batch
  outputs,  // one for each token whose logits are asked for
};

// An intermediate result: rows of `width` 32-bit numbers.
struct Value {
  int width = 0;
  Rows rows = Rows::tokens;
};

// Looks up a row for each token: the token's own, its position's, or that of the text of a pair that it belongs to.
struct Embed {
  enum class By { token, position, text };

  WeightId table;
  By by = By::token;
};

// RMS norm, or layer norm when `centred`, over each run of as many numbers as `scale` has.
struct Norm {
  WeightId scale;
  std::optional<WeightId> bias;
  float epsilon = 0;
  bool centred = false;
};

struct Linear {
  WeightId matrix;
  std::optional<WeightId> bias;
};

// Projects one input to an output for each of `linears`.
struct Matmul {
  std::vector<Linear> linears;
};

// `clamped` is gpt-oss's: g * sigmoid(1.702 g) for a gate g of at most 7, and it takes up + 1, with up within 7 of 0.
enum class Activation { silu, gelu, tanh, sigmoid, clamped };

// activation(gate x) * (up x), or activation(up x) without a gate.
struct GatedMatmul {
  std::optional<Linear> gate;
  Linear up;
  Activation activation = Activation::silu;
};

// Projects each head with a matrix of its own, which is a run of the weight's rows.
struct HeadMatmul {
  WeightId matrix;
  int heads = 0;
};

struct Add {};

// factor * x, and with a cap, cap * tanh(factor * x / cap).
struct Scale {
  float factor = 1;
  float cap = 0;
};

// x * activation(gate), by silu, gelu or sigmoid. Inputs: x, and a gate as wide or one number wide.
struct Gate {
  Activation activation = Activation::sigmoid;
};

// Splits and joins rows. Each head of the result is made of these pieces. Without any, the caller writes the rows.
struct Pick {
  struct Piece {
    int input = 0;
    int first = 0;  // the first head's column there
    int size = 0;
    int stride = 0;  // to the next head's: at least `size`
  };
  std::vector<Piece> pieces;
  int heads = 1;
};

// The cosine and sine of each token's position times each frequency.
struct RopeAngles {
  std::vector<float> frequencies;
  std::optional<WeightId> divisors;       // of the frequencies
  std::optional<WeightId> long_divisors;  // take their place in a context longer than `short_context`
  int short_context = 0;
  float magnitude = 1;
  std::vector<std::uint8_t> axes;  // for each frequency, which of a token's coordinates it takes, if not its position
};

enum class RopePairs { adjacent, halves };

// Rotates the start of each head. Inputs: the heads and the angles.
struct Rope {
  int head_size = 0;
  RopePairs pairs = RopePairs::adjacent;
};

// Stores keys and values in the layer's cache, and attends causally. Inputs: queries, keys and values.
// One that is not causal has no cache: each token sees all of its run, and nothing else.
struct Attention {
  int heads = 0;
  int kv_heads = 0;
  int key_size = 0;
  int value_size = 0;
  float scale = 1;
  bool causal = true;
  int window = 0;                 // how many tokens each sees, itself included, if not all
  float cap = 0;                  // on the scores, as in Scale
  std::optional<WeightId> sinks;  // for each head, a score that draws attention and has no value
  bool latent = false;            // a key ends with its value, so the cache holds only keys
};

// silu of each column's weighted sum over the last few tokens, which the sequence's state holds.
struct Convolve {
  WeightId kernel;  // `taps` for each column
  int taps = 0;
};

// The gated delta rule: each value head's state is a matrix that fades, and learns to give the value for the key.
// Inputs: the queries, keys and values side by side, and for each value head the logits of its rate and of its fading.
struct DeltaRule {
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  WeightId decay;
  WeightId decay_bias;
  float epsilon = 0;   // in the queries' and keys' lengths
  bool tiled = false;  // value heads take the key heads in turn, not in runs
};

// Keeps the rows whose logits are asked for. On the CPU, a wider result takes in the rows that follow each.
struct SelectOutputs {};

// Picks each token's experts from the router's logits. Outputs: their indices, and their shares.
struct Route {
  enum class Score { softmax, sigmoid };
  Score score = Score::softmax;
  std::optional<WeightId> bias;  // sways the choice, and not the shares
  int groups = 1;                // of experts; the choice is from the best `groups_used`
  int groups_used = 1;
  bool normalised = true;  // the shares add up to 1, before `factor`
  float factor = 1;
};

// activation(gate x) * (up x) by each of a token's experts, side by side. Inputs: x and the experts' indices.
struct ExpertGatedMatmul {
  WeightId gate;
  WeightId up;
  std::optional<WeightId> gate_bias;  // all experts', one after the other
  std::optional<WeightId> up_bias;
  Activation activation = Activation::silu;
};

// Projects each expert's part of a row with that expert's matrix. Inputs: the parts and the experts' indices.
struct ExpertMatmul {
  WeightId matrix;
  std::optional<WeightId> bias;
};

// Adds up the experts' parts of a row. Inputs: the parts and the shares.
struct MixExperts {};

using Operation =
    std::variant<Embed, Norm, Matmul, GatedMatmul, HeadMatmul, Add, Scale, Gate, Pick, RopeAngles, Rope, Attention,
                 Convolve, DeltaRule, SelectOutputs, Route, ExpertGatedMatmul, ExpertMatmul, MixExperts>;

struct Node {
  Operation operation;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  int layer = 0;  // the output head's is one past the last
};

enum class StageKind {
  input,    // the first: looks up the tokens and works out the angles, always on the host
  layer,    // a dense layer, or one with experts up to its router; it attends once
  experts,  // the rest of that layer
  head,     // the last
};

// A run of nodes that one device runs, and whose weights are all known when it starts.
struct Stage {
  StageKind kind = StageKind::layer;
  int layer = 0;
  std::size_t first_node = 0;
  std::size_t end_node = 0;
  std::vector<WeightId> weights;  // all that it uses; the head may share the input's table
};

// What a model is made for. One that answers gives embeddings too.
enum class Purpose { answers, embeddings, scores };

// Which of an input's rows make its embedding or its score.
enum class Pooling { last, first, mean };

struct Vision;

struct Graph {
  std::string family;
  int layers = 0;
  int vocabulary = 0;
  int trained_context = 0;
  bool learned_positions = false;  // then no context can be longer than the trained one
  Bytes header_bytes = 0;          // of the model's file, which the processes hold in some form
  bool causal = true;              // otherwise a pass must hold the whole of an input
  Purpose purpose = Purpose::answers;
  Pooling pooling = Pooling::last;
  std::shared_ptr<const Vision> vision;  // if it reads images
  std::string vision_fault;              // why it does not, although it has a projector

  std::vector<Weight> weights;
  std::vector<Value> values;
  std::vector<Node> nodes;  // in the order they run
  std::vector<Stage> stages;

  // A pass's results. A model that does not answer has only the one, under both names.
  ValueId logits{};
  ValueId pooled{};  // the last states or the scores: of every token if their mean is taken, and else of the outputs

  const Weight& operator[](WeightId id) const { return weights[static_cast<std::size_t>(id)]; }
  const Value& operator[](ValueId id) const { return values[static_cast<std::size_t>(id)]; }
};

}  // namespace snug::graph
