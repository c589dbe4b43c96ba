// What snug serves beyond its peers: plans, the scheduler's state, the page, and the OpenAPI document.
#include <algorithm>

#include "api/call.h"
#include "api/own/planning.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "base/strings.h"
#include "plan/plan_json.h"
#include "scheduler/planning.h"
#include "web/page.h"

namespace snug::api {

std::string_view api_file(std::string_view file_name);  // CMakeLists.txt builds it

namespace {

using scheduler::Snapshot;

void plan_model(Call& call) {
  try {
    call.reply(plan_for(call, {.model = read_model_name(call.body())}));
  } catch (const scheduler::Refused& refused) {
    call.reply(plan::to_json(refused.refusal()));
  }
}

json::Object describe(const Snapshot::Device& device, std::span<const Snapshot::Model> models) {
  json::Array shares;
  Bytes used = 0;
  for (const Snapshot::Model& model : models) {
    for (std::size_t i = 0; i < model.held.size(); ++i) {
      const plan::DevicePlan& part = model.plan.devices[i];
      if (part.kind != device.kind || part.id != device.id) continue;
      used += model.held[i];
      shares.emplace_back(json::Object{
          {"name", model.name}, {"held", model.held[i]}, {"planned", part.total()}, {"layers", part.layers}});
    }
  }
  return {{"name", device.name},
          {"kind", plan::name_of(device.kind)},
          {"budget", device.budget},
          {"limited_by", device.limited_by},
          {"used", used},
          {"models", std::move(shares)}};
}

json::Object describe(const Snapshot::Model& model) {
  return {{"name", model.name},
          {"loading", model.loading},
          {"context", model.context},
          {"parallel", model.plan.parallel},
          {"running", model.running},
          {"waiting", model.waiting},
          {"granted", model.granted},
          {"on_disk", model.on_disk},
          {"expires_at", model.expires ? json::Value(rfc3339(*model.expires)) : nullptr}};
}

json::Object describe(const Snapshot::Waiting& request) {
  return {{"model", request.model}, {"waited_seconds", request.waited.count()}, {"reason", request.reason}};
}

json::Object describe(const Snapshot::Decision& decision) {
  return {{"time", rfc3339(decision.time)}, {"text", decision.sentence}};
}

json::Array describe_each(const auto& items, const auto&... more) {
  json::Array list;
  for (const auto& item : items) list.emplace_back(describe(item, more...));
  return list;
}

void status(Call& call) {
  const Snapshot now = call.service().snapshot();
  call.reply(json::Object{{"devices", describe_each(now.devices, now.models)},
                          {"models", describe_each(now.models)},
                          {"queue", describe_each(now.queue)},
                          {"decisions", describe_each(now.decisions)},
                          {"cloud", json::Object{{"disabled", true}}}});  // what Ollama's program asks this route for
}

void send_page_file(http::Exchange& exchange, std::string_view name) {
  const std::optional<web::File> file = web::find_file(name);
  if (!file) throw http::StatusError(404, "the page has no such file");
  for (const auto& [header, value] : web::headers) exchange.add_header(header, value);
  exchange.reply(200, file->content_type, file->bytes);
}

void root(Call& call) {
  http::Exchange& exchange = call.exchange();
  exchange.add_header("Vary", "Accept");
  const bool is_browser = lower_case(exchange.header("Accept").value_or("")).find("text/html") != std::string::npos;
  if (is_browser) return send_page_file(exchange, "index.html");
  exchange.reply(200, "text/plain; charset=utf-8", "Ollama is running");
}

void page_file(Call& call) { send_page_file(call.exchange(), call.path_rest()); }

void openapi(Call& call) { call.exchange().reply(200, "application/json", api_file("openapi.json")); }

}  // namespace

std::vector<Route> own_routes() {
  // The page holds no secret, and it is what asks for the key.
  return {
      {.method = "GET", .path = "/", .protocol = Protocol::ollama, .answer = root, .needs_key = false},
      {.method = "GET", .path = "/page/{file}", .protocol = Protocol::ollama, .answer = page_file, .needs_key = false},
      {.method = "GET", .path = "/openapi.json", .protocol = Protocol::ollama, .answer = openapi, .needs_key = false},
      {"POST", "/api/plan", Protocol::ollama, plan_model},
      {.method = "GET", .path = "/api/status", .protocol = Protocol::ollama, .answer = status, .logs_success = false}};
}

}  // namespace snug::api
