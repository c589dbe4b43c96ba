#include "api/errors.h"

#include <algorithm>
#include <cmath>

#include "http/exchange.h"
#include "service/request.h"
#include "store/store.h"

namespace snug::api {
namespace {

struct TypeNames {
  int status;
  const char* openai;
  const char* anthropic;
  const char* llama;
};

TypeNames type_names(int status) {
  constexpr const char* invalid = "invalid_request_error";
  for (const TypeNames& names : {
           TypeNames{401, "authentication_error", "authentication_error", "authentication_error"},
           TypeNames{403, "permission_error", "permission_error", "permission_error"},
           TypeNames{404, "not_found_error", "not_found_error", "not_found_error"},
           TypeNames{413, invalid, "request_too_large", invalid},
           TypeNames{501, invalid, invalid, "not_supported_error"},
           TypeNames{503, "server_error", "overloaded_error", "unavailable_error"},
       }) {
    if (names.status == status) return names;
  }
  if (status < 500) return {status, invalid, invalid, invalid};
  return {status, "server_error", "api_error", "server_error"};
}

struct Details {
  json::Value code;  // OpenAI's
  const service::TooLong* too_long = nullptr;
};

Fault worded(Protocol protocol, int status, std::string message, const Details& details = {}) {
  const TypeNames names = type_names(status);
  const service::TooLong* too_long = details.too_long;
  Fault fault{status, message, {}, status == 503 ? std::optional(1) : std::nullopt};
  const auto add_sizes = [&](json::Object& error) {
    if (too_long != nullptr) error.set("n_prompt_tokens", too_long->tokens()).set("n_ctx", too_long->context());
  };
  if (protocol == Protocol::ollama) {
    fault.document = {{"error", message}};
    add_sizes(fault.document);
    return fault;
  }
  if (protocol == Protocol::anthropic) {
    // Its clients look for these words, and then shorten the conversation.
    if (too_long != nullptr) {
      message = fmt::format("prompt is too long: {} tokens > {} maximum", too_long->tokens(), too_long->context());
    }
    fault.document = {{"type", "error"}, {"error", json::Object{{"type", names.anthropic}, {"message", message}}}};
    return fault;
  }
  // LiteLLM knows the cause only by these words.
  if (too_long != nullptr) message += ", so the request exceeds the available context size";
  json::Object error{{"message", message}};
  if (protocol == Protocol::llama) {
    error.set("type", too_long != nullptr ? "exceed_context_size_error" : names.llama).set("code", status);
  } else {
    error.set("type", names.openai).set("param", nullptr).set("code", details.code);
  }
  add_sizes(error);
  fault.document = {{"error", error}};
  return fault;
}

}  // namespace

Fault current_fault(Protocol protocol) {
  try {
    throw;
  } catch (const http::StatusError& error) {
    return worded(protocol, error.status(), error.what(), {error.status() == 401 ? "invalid_api_key" : json::Value()});
  } catch (const scheduler::QueueFull& error) {
    Fault fault = worded(protocol, 503, error.what());
    fault.retry_after = std::llround(std::clamp(std::ceil(error.retry_after().count()), 1.0, 3600.0));
    return fault;
  } catch (const scheduler::Stopped&) {
    return worded(protocol, 503, "the connection was closed, or the server is stopping");
  } catch (const http::Disconnected&) {
    return worded(protocol, 503, "the connection was closed, or the server is stopping");
  } catch (const service::TooLong& error) {
    return worded(protocol, 400, error.what(), {"context_length_exceeded", &error});
  } catch (const service::UnknownModel& error) {
    return worded(protocol, 404, error.what(), {"model_not_found"});
  } catch (const store::NotFound& error) {
    return worded(protocol, 404, error.what(), {"model_not_found"});
  } catch (const service::Unsupported& error) {
    return worded(protocol, protocol == Protocol::llama ? 501 : 400, error.what());
  } catch (const Error& error) {
    if (error.failure() == Failure::memory) return worded(protocol, 507, error.what(), {"insufficient_memory"});
    return worded(protocol, error.failure() == Failure::usage ? 400 : 500, error.what());
  } catch (const std::bad_alloc&) {
    return worded(protocol, 503, "the server is short of memory");
  } catch (const std::exception& error) {
    return worded(protocol, 500, error.what());
  }
}

}  // namespace snug::api
