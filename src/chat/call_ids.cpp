#include "chat/call_ids.h"

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <utility>

namespace snug::chat {
namespace {

constexpr std::string_view alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr std::size_t short_size = 9;

std::string short_id_of(std::uint64_t number) {
  std::string id;
  for (; id.size() < short_size; number /= alphabet.size()) id += alphabet[number % alphabet.size()];
  return id;
}

void shorten(std::string& id) {
  if (id.size() == short_size && id.find_first_not_of(alphabet) == std::string::npos) return;
  id = short_id_of(std::hash<std::string>{}(id));
}

}  // namespace

std::string new_call_id(bool short_id) {
  std::random_device random;
  return (short_id ? "" : "call_") + short_id_of(std::uniform_int_distribution<std::uint64_t>()(random));
}

void link_results(std::span<Message> messages, bool short_ids) {
  std::map<std::string, std::string> names;                     // by id
  std::map<std::string, std::deque<std::string>> ids_in_order;  // of the last calls, by name; "" has them all
  std::size_t count = 0;
  for (Message& message : messages) {
    if (!message.tool_calls.empty()) ids_in_order.clear();
    for (ToolCall& call : message.tool_calls) {
      if (call.id.empty()) call.id = "call_" + std::to_string(++count);
      if (short_ids) shorten(call.id);
      names[call.id] = call.name;
      ids_in_order[call.name].push_back(call.id);
      ids_in_order[""].push_back(call.id);
    }
    if (message.role != "tool") continue;
    if (std::deque<std::string>& ids = ids_in_order[message.tool_name]; !ids.empty()) {
      if (message.tool_call_id.empty()) message.tool_call_id = ids.front();
      ids.pop_front();
    }
    if (short_ids) shorten(message.tool_call_id);
    if (message.tool_name.empty()) message.tool_name = names[message.tool_call_id];
  }
}

std::vector<Message> with_calls_apart(std::vector<Message> messages) {
  std::vector<Message> apart;
  for (auto next = messages.begin(); next != messages.end();) {
    Message message = std::move(*next++);
    if (message.tool_calls.size() < 2) {
      apart.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, Message> results;
    for (; next != messages.end() && next->role == "tool"; ++next) results.emplace(next->tool_call_id, *next);
    for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
      apart.push_back(std::exchange(message, {"assistant"}));
      apart.back().tool_calls = {call};
      if (const auto result = results.lower_bound(call.id); result != results.end() && result->first == call.id) {
        apart.push_back(std::move(results.extract(result).mapped()));
      }
    }
    for (auto& [id, result] : results) apart.push_back(std::move(result));
  }
  return apart;
}

}  // namespace snug::chat
