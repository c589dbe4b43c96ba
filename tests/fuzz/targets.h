// Each target feeds any bytes to one parser and to what uses its result. It may throw an Error, and nothing else.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace snug::fuzz {

// An input that has several parts has this between them. seeds.py describes each target's.
inline constexpr std::string_view border = "\n~~~~\n";

// At least `least` of them, of which the last may be empty.
std::vector<std::string_view> parts_of(std::string_view input, std::size_t least);

// For a promise beyond not crashing. If it is broken, prints the two and aborts.
void require(bool holds, std::string_view promise, std::string_view evidence = "");

// The same for the same bytes on every machine, so that an input's random choices can be repeated.
unsigned seed_of(std::string_view input);

void read_model(std::string_view input);
void read_vocabulary(std::string_view input);
void read_checkpoint(std::string_view input);
void read_image(std::string_view input);
void read_jinja(std::string_view input);
void read_chat_template(std::string_view input);
void read_go_template(std::string_view input);
void read_tool_calls(std::string_view input);
void read_grammar(std::string_view input);
void read_schema(std::string_view input);
void read_modelfile(std::string_view input);
void read_store_text(std::string_view input);
void read_machine(std::string_view input);
void read_message(std::string_view input);
void read_request(std::string_view input);

using Target = void (*)(std::string_view);

// Ends the process if there is none of that name.
Target target_named(std::string_view name);

// Returns whether the target took the input without an Error.
bool accepts(Target target, std::string_view input);

// The requests' service starts this program again as its worker. If it has, this does not return.
void serve_if_started_by_snug(std::span<char*> arguments);

}  // namespace snug::fuzz
