// Writes a model's logits at chosen positions of a list of tokens, as rows of F32 on stdout.
//
//   logits MODEL CONTEXT THREADS BATCH_TOKENS "TOKEN..." "POSITION..."
#include <algorithm>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <iterator>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "engine/engine.h"
#include "gguf/reader.h"
#include "models/models.h"
#include "os/memory.h"
#include "plan/plan.h"

namespace snug {
namespace {

template <typename Number>
std::vector<Number> parse_list(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<Number>(stream), std::istream_iterator<Number>()};
}

plan::Plan make_plan(const graph::Graph& model, int context, int threads) {
  const os::HostMemory memory = os::read_host_memory();
  const plan::Host host = {
      .memory = memory.total, .available = memory.available, .bytes_per_second = 1e10, .cores = threads};
  auto outcome = plan::make_plan(model, {.host = host}, {.context = context, .threads = threads, .min_speed = 0});
  if (const auto* refusal = std::get_if<plan::Refusal>(&outcome)) fail("{}", refusal->reason);
  return std::get<plan::Plan>(std::move(outcome));
}

void write_next_logits(engine::Engine& engine, std::span<const Token> prefix) {
  engine.submit({.id = prefix.size(), .prompt = {prefix.begin(), prefix.end()}, .max_tokens = 1});
  while (!engine.idle()) {
    for (const engine::Event& event : engine.step()) {
      if (!event.logits.empty()) std::fwrite(event.logits.data(), sizeof(float), event.logits.size(), stdout);
    }
  }
}

void run(const std::vector<std::string>& args) {
  if (args.size() != 6) fail(R"(usage: logits MODEL CONTEXT THREADS BATCH_TOKENS "TOKEN..." "POSITION...")");
  const std::filesystem::path path = args[0];
  gguf::ModelFile file = gguf::open({&path, 1});
  const graph::Graph model = models::build_graph(file.header);
  plan::Plan plan = make_plan(model, std::stoi(args[1]), std::stoi(args[2]));
  plan.batch_tokens = std::min(plan.batch_tokens, std::stoi(args[3]));
  engine::Engine engine(model, std::move(file.parts), plan);

  const auto tokens = parse_list<Token>(args[4]);
  for (const auto position : parse_list<std::size_t>(args[5])) {
    if (position >= tokens.size()) fail("position {} is past the {} tokens", position, tokens.size());
    write_next_logits(engine, std::span(tokens).first(position + 1));
  }
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  try {
    snug::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
