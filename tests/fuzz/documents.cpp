// What people write, what the store holds, and what snug's processes say to each other.
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "gguf/foreign.h"
#include "http/address.h"
#include "library/messages.h"
#include "models/models.h"
#include "models/test_model.h"
#include "os/system_files.h"
#include "plan/machine_file.h"
#include "plan/plan_json.h"
#include "scheduler/messages.h"
#include "service/parameters.h"
#include "store/base64.h"
#include "store/catalog.h"
#include "store/choice.h"
#include "store/manifest.h"
#include "store/modelfile.h"
#include "store/name.h"
#include "targets.h"
#include "text/unicode.h"

namespace snug::fuzz {
namespace {

void read_manifest(std::string_view text) {
  const store::Manifest manifest = store::parse_manifest(text);
  require(store::parse_manifest(store::to_json(manifest)).blobs() == manifest.blobs(), "a manifest is read as written");
}

void read_config(std::string_view text) {
  store::source_in_config(text);
  store::details_in_config(text);
  store::token_in_answer(text);
  store::with_definition("{}", store::definition_in_config(text));
}

void read_layer(std::string_view text, const std::string& kind) {
  store::Definition definition;
  store::read_definition_layer({"application/vnd.ollama.image." + kind}, std::string(text), definition);
  service::Parameters parameters;
  service::take_parameters(definition.parameters, parameters);
  store::definition_layers(definition);
}

void check_stays_in_store(const store::Name& name) {
  for (const std::string& part : {name.host, name.space, name.model, name.tag}) {
    const bool is_plain = !part.empty() && part.front() != '.' && part.find_first_of("/\\") == std::string::npos;
    require(is_plain && part.find('\0') == std::string::npos, "each part of a name is a plain file name", part);
  }
}

// The first line is a name, and the others are the files of its repository.
void read_name(std::string_view text) {
  const std::string_view first = text.substr(0, text.find('\n'));
  if (const auto name = store::parse_name(first)) check_stays_in_store(*name);
  check_stays_in_store(store::stored_name_of_folder(first, "F16"));
  const std::optional<store::HubName> name = store::parse_hub_name(first);
  if (!name) return;
  check_stays_in_store(store::stored_name(*name));
  std::vector<store::HubFile> files;
  for (const std::string_view path : os::split(text.substr(first.size()), '\n'))
    files.push_back({std::string(path), 9});
  store::offers_like(files, *name);
  for (const store::HubFile& file : store::choose_gguf(files, *name)) store::choose_projector(files, file);
}

// Zeros fill it up to the size of an empty message of its kind, which depends on the compiler.
template <typename... Kinds>
void decode_and_encode(std::string_view start, std::variant<Kinds...> (*decode)(std::string_view)) {
  const std::array empty = {std::variant<Kinds...>(Kinds{})...};
  std::string message(start);
  std::string buffer;
  if (const std::size_t kind = static_cast<unsigned char>(message[0]); kind < empty.size()) {
    message.resize(std::max(message.size(), scheduler::encode(empty[kind], buffer).size()));
  }
  require(scheduler::encode(decode(message), buffer) == message, "a message has one encoding");
}

}  // namespace

void read_modelfile(std::string_view input) {
  const store::Modelfile first = store::parse_modelfile(input.substr(0, text::valid_prefix_size(input)));
  const std::string written =
      store::format_modelfile({.name = "m", .files = {"m.gguf"}, .definition = first.definition});
  const store::Modelfile second = store::parse_modelfile(written);
  const bool inherits_all = second.from.front() == "m";
  store::Definition expected = first.definition;
  for (std::string& license : expected.licenses) license = std::string(without_byte_order_mark(license));  // a file's
  require(inherits_all || second.definition == expected, "a Modelfile is read as written", written);
  service::Parameters parameters;
  service::take_parameters(first.definition.parameters, parameters);
}

void read_store_text(std::string_view input) {
  const std::vector<std::string_view> parts = parts_of(input, 2);
  const std::string_view kind = parts[0];
  const std::string_view text = parts[1];
  if (kind == "manifest") return read_manifest(text);
  if (kind == "config") return read_config(text);
  if (kind == "params" || kind == "messages") return read_layer(text, std::string(kind));
  if (kind == "name") return read_name(text);
  require(store::from_base64(store::base64(text)) == text, "base64 is read as written");
  store::from_base64(text);
  http::unescaped(text);
  gguf::describe_foreign(text.substr(0, gguf::bytes_to_recognise));
  if (kind == "size") {
    format_bytes(parse_bytes(text));
  } else {
    http::parse_address(text).url();
  }
}

void read_machine(std::string_view input) {
  static const graph::Graph model =
      models::build_graph(models::test::make_header({4, 4096, 14336, 32, 8, 128256, 8192}));
  const plan::Machine machine = plan::parse_machine(input);
  plan::format_machine(machine);
  const auto outcome = plan::make_plan(model, machine, {});
  const auto* chosen = std::get_if<plan::Plan>(&outcome);
  if (chosen == nullptr) return;
  for (const plan::DevicePlan& device : chosen->devices) {
    require(device.kind == plan::DeviceKind::disk || device.total() <= device.budget, "a plan is within its budgets",
            json::dump(plan::to_json(*chosen, {})));
  }
}

void read_message(std::string_view input) {
  const std::string_view message = input.substr(std::min<std::size_t>(1, input.size()));
  switch (input.empty() ? 0 : input.front()) {
    case 'c':
      return decode_and_encode(message, scheduler::decode_command);
    case 'r':
      return decode_and_encode(message, scheduler::decode_report);
    case 'q':
      return decode_and_encode(message, scheduler::decode_question);
    case 'a':
      return decode_and_encode(message, scheduler::decode_answer);
    default:
      require(library::encode(library::decode_request(message)) == message, "a message has one encoding");
  }
}

}  // namespace snug::fuzz
