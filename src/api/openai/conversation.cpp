// The parts of a request that OpenAI's routes share: messages, their content, and the choice of tools.
#include <set>

#include "api/openai/openai.h"
#include "api/readers.h"
#include "base/strings.h"

namespace snug::api::openai {
namespace {

chat::Message read_message(const Field& field) {
  chat::Message message{.role = read_role(field["role"])};
  read_content(field["content"], message);
  if (message.role == "assistant") {
    message.reasoning = field["reasoning_content"].string().value_or(field["reasoning"].string().value_or(""));
    message.tool_calls = read_tool_calls(field["tool_calls"]);
    // The Python client adds these copies, and sends them back.
    pass_over(field["parsed"]);
    for (const Field& call : field["tool_calls"].items()) pass_over(call["function"]["parsed_arguments"]);
  } else if (message.role == "tool") {
    message.tool_call_id = field["tool_call_id"].string().value_or("");
    message.tool_name = field["name"].string().value_or("");
  }
  return message;
}

// Returns the field that has the mode.
Field keep_allowed_tools(const Field& allowed, std::vector<chat::Tool>& tools) {
  std::set<std::string> names;
  for (const Field& tool : allowed["tools"].required().items()) {
    if (tool["type"].string().value_or("function") != "function") continue;
    names.insert(required_string((tool["function"] | tool)["name"]));
  }
  std::erase_if(tools, [&](const chat::Tool& tool) { return !names.contains(tool.name); });
  return allowed["mode"];
}

}  // namespace

void read_content(const Field& content, chat::Message& message) {
  for (const Field& part : content.one_or_many()) {
    if (part.is_string()) {
      append_part(message.content, *part.string());
      continue;
    }
    const std::string type = lower_case(required_string(part["type"]));
    if (type == "text" || type == "input_text" || type == "output_text") {
      append_part(message.content, required_string(part["text"]));
      for (const char* key : {"cache_control", "annotations", "logprobs", "parsed"}) pass_over(part[key]);
    } else if (type == "refusal") {
      append_part(message.content, required_string(part["refusal"]));
    } else if (type == "image_url" || type == "input_image") {
      const Field image = part["image_url"];
      message.images.push_back(decode_image(image.is_object() ? image["url"] : image));
      message.image_places.push_back(message.content.size());
      (image.is_object() ? image : part)["detail"].accept("auto");
    } else {
      part["type"].refuse("must be that of a text or an image");
    }
  }
}

void read_tool_choice(const Field& body, service::Chat& chat) {
  using Mode = chat::ToolChoice::Mode;
  chat::ToolChoice& choice = chat.tool_choice;
  choice.parallel = body["parallel_tool_calls"].boolean().value_or(true);
  Field field = body["tool_choice"];
  if (field.is_object()) {
    const std::string type = field["type"].string().value_or("function");
    if (type == "function") {
      choice.mode = Mode::required;
      choice.name = required_string((field["function"] | field)["name"]);
      return;
    }
    if (type != "allowed_tools") field["type"].refuse("must be function or allowed_tools");
    field = keep_allowed_tools(field["allowed_tools"] | field, chat.tools);
  }
  const std::string mode = lower_case(field.string().value_or("auto"));
  if (mode == "none") {
    choice.mode = Mode::none;
  } else if (mode == "required") {
    choice.mode = Mode::required;
  } else if (mode != "auto" && !mode.empty()) {
    field.refuse("must be auto, none, required, or an object that names a function");
  }
}

void read_template_variables(const Field& body, service::Chat& chat) {
  for (const auto& [name, value] : body["chat_template_kwargs"].members()) {
    if (name == "enable_thinking") {
      chat.think = value.boolean();
    } else if (value) {
      chat.template_variables.append(name, *value.whole());
    }
  }
}

void pass_over_bookkeeping(const Field& body) {
  for (const char* key : {"user", "safety_identifier", "metadata", "prompt_cache_key"}) pass_over(body[key]);
  body["store"].accept(false);
  body["service_tier"].accept("auto");
  body["service_tier"].accept("default");
}

service::Chat read_chat(const Field& body) {
  service::Chat chat{.tools = read_tools(body["tools"])};
  read_tool_choice(body, chat);
  for (const Field& message : body["messages"].required().items()) chat.messages.push_back(read_message(message));
  if (chat.messages.empty()) body["messages"].refuse("is empty");
  read_template_variables(body, chat);
  read_effort(body["reasoning_effort"] | body["reasoning"]["effort"], chat);
  body["add_generation_prompt"].accept(true);
  return chat;
}

}  // namespace snug::api::openai
