// Writes a model's logits at chosen positions of a list of tokens, as rows of F32 on stdout.
//
//   logits MODEL CONTEXT THREADS BATCH_TOKENS "TOKEN..." "POSITION..." [NAME=VALUE...]
//
// The names are memory, kv-type, devices, gpu-memory, gpu-layers and hosts, as snug's flags, and lora=SCALE:FILE.
// Without `devices` it uses no card.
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
#include "plan/plan.h"
#include "scheduler/crew.h"
#include "scheduler/probe.h"
#include "scheduler/ranks.h"
#include "scheduler/this_machine.h"

namespace snug {
namespace {

template <typename Number>
std::vector<Number> parse_list(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<Number>(stream), std::istream_iterator<Number>()};
}

std::vector<std::string> split_at_commas(std::string text) {
  std::ranges::replace(text, ',', ' ');
  return parse_list<std::string>(text);
}

gguf::Type parse_kv_type(const std::string& name) {
  if (name == "f16") return gguf::Type::f16;
  if (name == "q8_0") return gguf::Type::q8_0;
  if (name == "q4_0") return gguf::Type::q4_0;
  fail("there is no cache type named {}", name);
}

void apply_setting(const std::string& setting, plan::Wishes& wishes) {
  const std::string name = setting.substr(0, setting.find('='));
  const std::string value = setting.substr(setting.find('=') + 1);
  if (name == "memory") {
    wishes.memory = parse_bytes(value);
  } else if (name == "kv-type") {
    wishes.kv_type = parse_kv_type(value);
  } else if (name == "devices") {
    wishes.devices = split_at_commas(value);
  } else if (name == "gpu-memory") {
    for (const std::string& size : split_at_commas(value)) wishes.gpu_memory.push_back(parse_bytes(size));
  } else if (name == "hosts") {
    wishes.hosts.addresses = split_at_commas(value);
  } else if (name == "gpu-layers") {
    wishes.gpu_layers = std::stoi(value);
  } else {
    fail("there is no setting named {}", name);
  }
}

plan::Plan make_plan(const graph::Graph& model, const gguf::ModelFile& file, const plan::Wishes& wishes) {
  auto outcome = scheduler::plan_for_this_machine(model, scheduler::files_of(file), wishes).outcome;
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
  if (args.size() < 6)
    fail(R"(usage: logits MODEL CONTEXT THREADS BATCH_TOKENS "TOKEN..." "POSITION..." [NAME=VALUE...])");
  std::vector<std::filesystem::path> paths = {args[0]};
  std::vector<float> adapter_scales;
  plan::Wishes wishes{.context = std::stoi(args[1]), .threads = std::stoi(args[2]), .min_speed = 0};
  wishes.devices.emplace();
  for (const std::string& setting : std::span(args).subspan(6)) {
    if (constexpr std::string_view lora = "lora="; setting.starts_with(lora)) {
      adapter_scales.push_back(std::stof(setting.substr(lora.size())));
      paths.emplace_back(setting.substr(setting.find(':') + 1));
    } else {
      apply_setting(setting, wishes);
    }
  }
  gguf::ModelFile file = gguf::open(paths, adapter_scales);
  graph::Graph model = models::build_graph(file.header);
  plan::Plan plan = make_plan(model, file, wishes);
  std::optional<scheduler::Crew> crew;
  if (plan::is_spread(plan)) {
    for (const std::string& note : plan::notes_on_hosts(plan)) fmt::print(stderr, "{}\n", note);
    crew.emplace(file, plan, [](const scheduler::Report& /*report*/) {});
    crew->await_loads();
    model = graph::share_of(model, plan.spread->own);
  } else {
    plan.batch_tokens = std::min(plan.batch_tokens, std::stoi(args[3]));
  }
  engine::Engine engine(model, std::move(file.parts), plan, ignore_progress, memory::read_host_room, {},
                        crew ? &*crew : nullptr);

  const auto tokens = parse_list<Token>(args[4]);
  for (const auto position : parse_list<std::size_t>(args[5])) {
    if (position >= tokens.size()) fail("position {} is past the {} tokens", position, tokens.size());
    write_next_logits(engine, std::span(tokens).first(position + 1));
  }
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == snug::scheduler::probe_argument) return snug::scheduler::probe_main();
  const std::span<const char* const> arguments(argv, static_cast<std::size_t>(argc));
  if (const auto status = snug::scheduler::play_part_in_job(arguments, nullptr)) return *status;
  try {
    snug::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
