// The ids that tie a tool's result to its call.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "chat/message.h"

namespace snug::chat {

// A short one is nine letters and digits, which is all that Mistral's templates take.
std::string new_call_id(bool short_id);

// Gives each call an id, and each result its call's id and name: protocols send one or the other, or only the order.
// The same conversation always gets the same ids, so that its prompt can be reused.
void link_results(std::span<Message> messages, bool short_ids);

// Gives each call a message of its own, followed by its result. They must have been linked.
std::vector<Message> with_calls_apart(std::vector<Message> messages);

}  // namespace snug::chat
