// Ollama's routes that list, name and delete the store's models, and take their blobs.
#include <algorithm>
#include <chrono>
#include <limits>

#include "api/call.h"
#include "api/ollama/show.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "store/views.h"

namespace snug::api {
namespace {

constexpr std::string_view ollama_version = "0.24.0";  // whose API this is: clients choose their features by it

json::Object listed(const store::Entry& entry) {
  return store::to_json(entry).set("model", entry.name).set("details", ollama_details(entry.details));
}

void version(Call& call) { call.reply(json::Object{{"version", ollama_version}}); }

void tags(Call& call) {
  json::Array models;
  for (const store::Entry& entry : call.service().list()) models.emplace_back(listed(entry));
  call.reply(json::Object{{"models", std::move(models)}});
}

Bytes held_on(const scheduler::Snapshot::Model& model, plan::DeviceKind kind) {
  Bytes bytes = 0;
  for (std::size_t i = 0; i < model.held.size(); ++i) bytes += model.plan.devices[i].kind == kind ? model.held[i] : 0;
  return bytes;
}

void ps(Call& call) {
  const std::vector<store::Entry> entries = call.service().list();
  const auto never = std::chrono::system_clock::now() + std::chrono::years(100);
  json::Array models;
  for (const scheduler::Snapshot::Model& model : call.service().snapshot().models) {
    const auto found = std::ranges::find(entries, model.name, &store::Entry::name);
    // Its name may have been deleted since. Ollama's client crashes on a short digest.
    const store::Entry entry = found != entries.end() ? *found : store::Entry{model.name, std::string(64, '0')};
    const Bytes on_cards = held_on(model, plan::DeviceKind::gpu);
    models.emplace_back(json::Object{{"name", entry.name},
                                     {"model", entry.name},
                                     {"size", held_on(model, plan::DeviceKind::cpu) + on_cards},
                                     {"digest", entry.digest},
                                     {"details", ollama_details(entry.details)},
                                     {"expires_at", rfc3339(model.expires.value_or(never))},
                                     {"size_vram", on_cards},
                                     {"context_length", model.context}});
  }
  call.reply(json::Object{{"models", std::move(models)}});
}

void copy(Call& call) {
  const Field body = call.body();
  const std::string source = required_string(body["source"]);
  const std::string destination = required_string(body["destination"]);
  call.service().store().copy(source, destination);
  call.reply_empty(200);
}

void remove(Call& call) {
  call.service().remove(read_model_name(call.body()));
  call.reply_empty(200);
}

void check_blob(Call& call) {
  if (!call.service().store().has_blob(call.path_rest())) throw http::StatusError(404, "blob not found");
  call.reply_empty(200);
}

void add_blob(Call& call) {
  const auto read = [&](const store::Receiver& receive) {
    call.exchange().read_body(std::numeric_limits<Bytes>::max(),
                              [&](std::string_view piece) { receive(std::as_bytes(std::span(piece))); });
  };
  const Bytes size = parse_bytes(call.exchange().header("Content-Length").value_or("0"));
  const bool is_new = call.service().store().add_blob({call.path_rest(), size, read, [&] { call.check_wanted(); }});
  // A client that is still sending would meet a closed connection, and not the reply.
  if (!is_new) read([](std::span<const std::byte>) {});
  call.reply_empty(is_new ? 201 : 200);
}

}  // namespace

std::vector<Route> ollama_store_routes() {
  constexpr Protocol ollama = Protocol::ollama;
  return {{"GET", "/api/version", ollama, version},
          {"GET", "/api/tags", ollama, tags},
          {"GET", "/api/ps", ollama, ps},
          {"POST", "/api/show", ollama, show},
          {"POST", "/api/copy", ollama, copy},
          {"DELETE", "/api/delete", ollama, remove},
          {"HEAD", "/api/blobs/{digest}", ollama, check_blob},
          {"POST", "/api/blobs/{digest}", ollama, add_blob}};
}

}  // namespace snug::api
