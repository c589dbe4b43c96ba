#include "engine/parcel.h"

#include <cstring>

#include "base/error.h"

namespace snug::engine {
namespace {

void append_bytes(std::string& out, std::span<const std::byte> bytes) {
  out.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

template <class Item>
void append_list(std::string& out, const std::vector<Item>& items) {
  const std::size_t count = items.size();
  append_bytes(out, std::as_bytes(std::span(&count, 1)));
  append_bytes(out, std::as_bytes(std::span(items)));
}

template <class Item>
void take_list(std::string_view& in, std::vector<Item>& items) {
  std::size_t count = 0;
  if (in.size() >= sizeof count) std::memcpy(&count, in.data(), sizeof count);
  if (in.size() < sizeof count || count > (in.size() - sizeof count) / sizeof(Item)) {
    fail("a message from another host is damaged");
  }
  items.resize(count);
  in.remove_prefix(sizeof count);
  in.remove_prefix(in.copy(reinterpret_cast<char*>(items.data()), count * sizeof(Item)));
}

}  // namespace

std::string_view Parcel::encode(std::span<const float> rows, std::string& buffer) const {
  buffer.clear();
  append_list(buffer, steps);
  append_list(buffer, tokens);
  append_list(buffer, runs);
  append_list(buffer, sights);
  append_bytes(buffer, std::as_bytes(rows));
  return buffer;
}

std::string_view Parcel::decode(std::string_view message) {
  take_list(message, steps);
  take_list(message, tokens);
  take_list(message, runs);
  take_list(message, sights);
  for (graph::Sight& sight : sights) sight.row = nullptr;
  return message;
}

}  // namespace snug::engine
