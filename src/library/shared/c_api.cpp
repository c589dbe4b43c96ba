// The functions of snug.h. No exception leaves them.
#pragma GCC visibility push(default)
#include <snug.h>
#pragma GCC visibility pop

#include <new>

#include "base/error.h"
#include "base/strings.h"
#include "library/shared/connection.h"
#include "library/shared/event.h"
#include "os/guest.h"

struct snug_model {
  snug::library::Request opening;
  std::mutex mutex;
  std::shared_ptr<snug::library::Connection> connection;  // made by a call, and again whenever it has ended
};

struct snug_call {
  std::shared_ptr<snug::library::Connection> connection;  // none if it failed at once
  snug::library::CallId id = 0;
  snug::library::Event event;
};

namespace snug::library {
namespace {

const std::filesystem::path library_folder = os::own_library_path().parent_path();

std::filesystem::path find_program() {
  const std::filesystem::path installed = (library_folder / SNUG_PROGRAM_FOLDER / "snug").lexically_normal();
  for (const std::filesystem::path& path : {library_folder / "snug", installed}) {
    std::error_code ignored;
    if (path.is_absolute() && std::filesystem::is_regular_file(path, ignored)) return path;
  }
  fail("libsnug needs the snug program, and that is neither beside it nor at {}", installed.string());
}

// Falls back on what needs no allocation.
Event failure_event() noexcept {
  try {
    return Event(current_failure());
  } catch (const std::bad_alloc&) {
    return Event(current_failure());
  }
}

// OpenAI's requests name a model, and here that is the handle's.
json::Object read_options(const char* text) {
  if (text == nullptr || trimmed(text).empty()) return {};
  const json::Value given = json::parse(text);
  if (given.object() == nullptr) fail(Failure::usage, "the options are {}, and must be an object", given.kind());
  json::Object options;
  for (const auto& [key, value] : *given.object()) {
    if (lower_case(key) != "model") options.append(key, value);
  }
  return options;
}

std::shared_ptr<Connection> connection_of(snug_model& model) {
  const std::scoped_lock lock(model.mutex);
  if (!model.connection || model.connection->has_ended()) {
    model.connection = Connection::start(find_program(), model.opening);
  }
  return model.connection;
}

// `add` puts the function's other arguments into the options, or into the bytes.
template <typename Add>
snug_call* start_call(snug_model* model, Verb verb, const char* options, const Add& add) noexcept {
  snug_call* call = model == nullptr ? nullptr : new (std::nothrow) snug_call;
  if (call == nullptr) return nullptr;
  try {
    Request request{.kind = verb};
    json::Object body = read_options(options);
    add(body, request.bytes);
    request.json = json::dump(std::move(body));
    const std::shared_ptr<Connection> connection = connection_of(*model);
    call->id = connection->send(std::move(request));
    call->connection = connection;
  } catch (const std::exception&) {
    call->event = failure_event();
  }
  return call;
}

snug_call* start_call(snug_model* model, Verb verb, const char* options, const char* key = "",
                      const char* text = nullptr) noexcept {
  return start_call(model, verb, options, [&](json::Object& body, std::string& /*bytes*/) {
    if (text == nullptr) return;
    if (body.find(key) != nullptr) fail(Failure::usage, "give either a text or the option `{}`, not both", key);
    body.append(key, text);
  });
}

void add_user_message(json::Object& body, const char* text) {
  const json::Value* earlier = body.find("messages");
  if (earlier != nullptr && earlier->array() == nullptr) fail(Failure::usage, "messages must be a list");
  json::Array messages = earlier != nullptr ? *earlier->array() : json::Array();
  messages.emplace_back(json::Object{{"role", "user"}, {"content", text}});
  body.set("messages", std::move(messages));
}

template <typename T>
std::span<const T> given_items(const T* items, std::size_t count) {
  if (items == nullptr && count > 0) fail(Failure::usage, "the input is NULL, and its size {}", count);
  return {items, count};
}

// If parsing fails for lack of memory, that becomes the call's outcome.
template <typename Read>
auto read_items(snug_call* call, std::size_t* count, const Read& read) noexcept {
  std::invoke_result_t<Read, Event&> items;
  try {
    if (call != nullptr) items = read(call->event);
  } catch (const std::exception&) {
    call->event = failure_event();
  }
  if (count != nullptr) *count = items.size();
  return items.data();
}

}  // namespace
}  // namespace snug::library

using namespace snug::library;
using snug::json::Object;

const char* snug_version() { return SNUG_VERSION; }

snug_model* snug_open(const char* name, const char* settings) {
  try {
    std::error_code ignored;
    Request opening{.kind = Verb::open, .bytes = std::filesystem::current_path(ignored).string()};
    opening.bytes.append(1, '\0').append(name == nullptr ? "" : name);
    if (settings != nullptr && !snug::trimmed(settings).empty()) opening.json = settings;
    return new snug_model{std::move(opening)};
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void snug_close(snug_model* model) {
  if (model != nullptr && model->connection) model->connection->close();
  delete model;
}

snug_call* snug_plan(snug_model* model, const char* options) { return start_call(model, Verb::plan, options); }
snug_call* snug_describe(snug_model* model, const char* options) { return start_call(model, Verb::describe, options); }
snug_call* snug_load(snug_model* model, const char* options) { return start_call(model, Verb::load, options); }

snug_call* snug_generate(snug_model* model, const char* prompt, const char* options) {
  return start_call(model, Verb::generate, options, "prompt", prompt);
}

snug_call* snug_chat(snug_model* model, const char* message, const char* options) {
  return start_call(model, Verb::chat, options, [message](Object& body, std::string& /*bytes*/) {
    if (message != nullptr) add_user_message(body, message);
  });
}

snug_call* snug_embed(snug_model* model, const char* text, const char* options) {
  return start_call(model, Verb::embed, options, "input", text);
}

snug_call* snug_tokenize(snug_model* model, const char* bytes, size_t size, const char* options) {
  return start_call(model, Verb::tokenize, options, [=](Object& /*body*/, std::string& text) {
    const std::span<const char> given = given_items(bytes, size);
    text.assign(given.begin(), given.end());
  });
}

snug_call* snug_detokenize(snug_model* model, const int32_t* tokens, size_t count, const char* options) {
  return start_call(model, Verb::detokenize, options, [=](Object& body, std::string& /*bytes*/) {
    if (tokens != nullptr || count > 0) body.set("tokens", snug::json::array_of(given_items(tokens, count)));
  });
}

snug_status snug_next(snug_call* call, int32_t milliseconds) {
  if (call == nullptr) return SNUG_NO_MEMORY;
  if (call->event.status() <= SNUG_DONE) return call->event.status();
  try {
    std::optional<Reply> reply = call->connection->receive(call->id, std::chrono::milliseconds(milliseconds));
    call->event = reply ? Event(std::move(*reply)) : Event();
  } catch (const std::exception&) {
    call->event = failure_event();
  }
  return call->event.status();
}

const char* snug_json(snug_call* call) { return call == nullptr ? "{}" : call->event.json().c_str(); }

const char* snug_text(snug_call* call, size_t* size) {
  std::string_view text = "out of memory";
  read_items(call, nullptr, [&](Event& event) { return text = event.text(); });
  if (size != nullptr) *size = text.size();
  return text.data();
}

const int32_t* snug_tokens(snug_call* call, size_t* count) {
  return read_items(call, count, [](Event& event) { return event.tokens(); });
}

const float* snug_vector(snug_call* call, size_t input, size_t* count) {
  return read_items(call, count, [input](Event& event) { return event.vector(input); });
}

void snug_cancel(snug_call* call) {
  try {
    if (call != nullptr && call->connection) call->connection->cancel(call->id);
  } catch (const std::bad_alloc&) {
    // The call counts as cancelled here, and its work runs to its end.
  }
}

void snug_free(snug_call* call) {
  snug_cancel(call);
  if (call != nullptr && call->connection) call->connection->forget(call->id);
  delete call;
}
