// Ollama's routes that take long and report their progress: pull, push and create.
#include <chrono>
#include <semaphore>

#include "api/call.h"
#include "api/readers.h"
#include "chat/chat_template.h"
#include "service/parameters.h"
#include "store/parameters.h"

namespace snug::api {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_items = 2000;  // files, licenses, stop strings or messages of a new model
constexpr int max_transfers = 4;

// A pull, a push or a creation: waits for its turn, turns progress into frames, and stops when the client goes.
class Transfer {
 public:
  Transfer(Call& call, const Field& body) : call_(call), streams_(body["stream"].boolean().value_or(true)) {
    call.done_reading();
    while (!turns().try_acquire_for(100ms)) report("waiting for other transfers", 0, 0);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { turns().release(); }

  Progress progress() {
    return [this](std::string_view step, std::uint64_t done, std::uint64_t total) { report(step, done, total); };
  }

  store::BlobStarted blobs(std::string_view verb) {
    return [this, verb](const store::Layer& layer) {
      digest_ = layer.sha256.empty() ? "" : "sha256:" + layer.sha256;
      blob_status_ = fmt::format("{} {:.12}", verb, layer.sha256);
    };
  }

  // Clients look for Ollama's `last_steps`, which the store takes along with the others.
  void finish(std::initializer_list<std::string_view> last_steps) {
    for (const std::string_view step : last_steps) report(step, 0, 0);
    const json::Object success = {{"status", "success"}};
    streams_ ? call_.send_last(success) : call_.reply(success);
  }

 private:
  // Each has buffers and threads that no plan has counted.
  static std::counting_semaphore<max_transfers>& turns() {
    static std::counting_semaphore<max_transfers> free(max_transfers);
    return free;
  }

  void report(std::string_view step, std::uint64_t done, std::uint64_t total) {
    call_.check_wanted();
    const auto now = std::chrono::steady_clock::now();
    const bool is_news = step != step_ || (done != done_ && (done == total || now >= sent_ + 100ms));
    if (!streams_ || !is_news) return;
    step_ = step;
    done_ = done;
    sent_ = now;
    if (total == 0) return call_.send({{"status", step.starts_with("looking up") ? "pulling manifest" : step}});
    // Clients draw a bar for each digest, so a step that is about no blob has its name there.
    call_.send({{"status", digest_.empty() ? step_ : blob_status_},
                {"digest", digest_.empty() ? step_ : digest_},
                {"total", total},
                {"completed", done}});
  }

  Call& call_;
  bool streams_;
  std::string digest_;
  std::string blob_status_;
  std::string step_;  // of the last frame
  std::uint64_t done_ = 0;
  std::chrono::steady_clock::time_point sent_;
};

void pull(Call& call) {
  const Field body = call.body();
  const std::string name = read_model_name(body);
  const bool insecure = body["insecure"].boolean().value_or(false);
  Transfer transfer(call, body);
  call.service().store().pull(name, transfer.progress(), insecure, transfer.blobs("pulling"));
  transfer.finish({"verifying sha256 digest", "writing manifest"});
}

void push(Call& call) {
  const Field body = call.body();
  const std::string name = read_model_name(body);
  const bool insecure = body["insecure"].boolean().value_or(false);
  Transfer transfer(call, body);
  call.service().store().push(name, transfer.progress(), insecure, transfer.blobs("pushing"));
  transfer.finish({"pushing manifest"});
}

// Ollama's program gives up a push to its own registry unless this succeeds. The registry then judges the key.
void account(Call& call) { call.reply(json::Object{}); }

template <typename Items>
Items few(const Field& field, Items items) {
  if (items.size() > max_items) field.refuse(fmt::format("has more than {} items", max_items));
  return items;
}

// Makes what `check` throws the field's fault.
template <typename Check>
auto checked(const Field& field, const Check& check) {
  try {
    return check();
  } catch (const Error& error) {
    field.refuse(fmt::format("is not valid: {}", error.what()));
  }
}

// As a Modelfile would spell it.
std::string parameter_text(const Field& field) {
  const json::Value value = *field.required().whole();
  if (const std::string* text = value.string()) return *text;
  const double* real = value.real();
  return real != nullptr ? fmt::format("{}", *real) : json::dump(value);
}

store::Definition read_definition(const Field& body) {
  const auto text = [&](std::string_view key) {
    const std::optional<std::string> found = body[key].string();
    return found == "" ? std::nullopt : found;
  };
  store::Definition definition = {.go_template = text("template"),
                                  .system = text("system"),
                                  .renderer = text("renderer").value_or(""),
                                  .parser = text("parser").value_or(""),
                                  .required_version = text("requires").value_or("")};
  if (definition.uses_go_template()) {
    checked(body["template"], [&] { return chat::ChatTemplate(*definition.go_template); });
  }
  for (const auto& member : few(body["parameters"], body["parameters"].members())) {
    for (const Field& item : few(member.second, member.second.one_or_many())) {
      const std::string value = parameter_text(item);
      definition.parameters.push_back(checked(item, [&] { return store::checked_parameter(member.first, value); }));
    }
  }
  for (const Field& license : few(body["license"], body["license"].one_or_many())) {
    definition.licenses.push_back(required_string(license));
  }
  for (const Field& message : few(body["messages"], body["messages"].items())) {
    const std::string role = required_string(message["role"]);
    definition.messages.push_back({checked(message["role"], [&] { return store::checked_role(role); }),
                                   message["content"].string().value_or("")});
  }
  return definition;
}

store::Digests read_digests(const Field& field) {
  store::Digests digests;
  for (const auto& [file, digest] : few(field, field.members())) digests[file] = required_string(digest);
  return digests;
}

void create(Call& call) {
  const Field body = call.body();
  const std::string name = read_model_name(body);
  const std::string from = body["from"].string().value_or("");
  const std::string quantize = (body["quantize"] | body["quantization"]).string().value_or("");
  const store::Definition definition = read_definition(body);
  const store::Digests files = read_digests(body["files"]);
  const store::Digests adapters = read_digests(body["adapters"]);
  if (from.empty() == files.empty()) fail(Failure::usage, "give either 'from' or 'files'");
  service::Parameters trial;
  call.warn(service::take_parameters(definition.parameters, trial));

  Transfer transfer(call, body);
  const store::Store& store = call.service().store();
  const store::CreateOptions how = {.quantize = quantize,
                                    .adapters = adapters,
                                    .warn = [&call](std::string_view sentence) { call.warn(std::string(sentence)); }};
  if (files.empty()) {
    store.create(name, {{from}, definition}, how, transfer.progress());
  } else {
    store.create_from_blobs(name, files, definition, how, transfer.progress());
  }
  transfer.finish({"writing manifest"});
}

}  // namespace

std::vector<Route> ollama_transfer_routes() {
  constexpr Protocol ollama = Protocol::ollama;
  return {{"POST", "/api/pull", ollama, pull},
          {"POST", "/api/push", ollama, push},
          {"POST", "/api/me", ollama, account},
          {"POST", "/api/create", ollama, create}};
}

}  // namespace snug::api
