#include "targets.h"

#include <cstdlib>
#include <map>

#include "base/error.h"
#include "scheduler/probe.h"
#include "scheduler/worker.h"

namespace snug::fuzz {

std::vector<std::string_view> parts_of(std::string_view input, std::size_t least) {
  std::vector<std::string_view> parts;
  for (std::size_t end = input.find(border); end != std::string_view::npos; end = input.find(border)) {
    parts.push_back(input.substr(0, end));
    input.remove_prefix(end + border.size());
  }
  parts.push_back(input);
  if (parts.size() < least) parts.resize(least, "");
  return parts;
}

void require(bool holds, std::string_view promise, std::string_view evidence) {
  if (holds) return;
  fmt::print(stderr, "a broken promise: {}\n{}\n", promise, evidence);
  std::abort();
}

unsigned seed_of(std::string_view input) {
  unsigned seed = 0;
  for (const unsigned char byte : input) seed = 31 * seed + byte;
  return seed;
}

Target target_named(std::string_view name) {
  const std::map<std::string_view, Target> targets = {{"gguf", read_model},
                                                      {"vocabulary", read_vocabulary},
                                                      {"safetensors", read_checkpoint},
                                                      {"image", read_image},
                                                      {"jinja", read_jinja},
                                                      {"chat_template", read_chat_template},
                                                      {"go_template", read_go_template},
                                                      {"tool_calls", read_tool_calls},
                                                      {"grammar", read_grammar},
                                                      {"schema", read_schema},
                                                      {"modelfile", read_modelfile},
                                                      {"store_text", read_store_text},
                                                      {"machine", read_machine},
                                                      {"message", read_message},
                                                      {"request", read_request}};
  if (const auto found = targets.find(name); found != targets.end()) return found->second;
  fmt::print(stderr, "there is no fuzz target named '{}'\n", name);
  std::_Exit(2);
}

bool accepts(Target target, std::string_view input) {
  try {
    target(input);
    return true;
  } catch (const Error& error) {
    require(*error.what() != '\0', "an error names its cause");
    return false;
  }
}

void serve_if_started_by_snug(std::span<char*> arguments) {
  if (arguments.size() != 2) return;
  if (arguments[1] == scheduler::worker_argument) std::_Exit(scheduler::worker_main());
  if (arguments[1] == scheduler::probe_argument) std::_Exit(scheduler::probe_main());
}

}  // namespace snug::fuzz
