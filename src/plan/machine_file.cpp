#include "plan/machine_file.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace snug::plan {
namespace {

using Json = nlohmann::ordered_json;

constexpr int max_depth = 8;
constexpr std::size_t max_keys = 64;
constexpr std::size_t max_gpus = 256;
constexpr int max_cores = 8192;
constexpr int default_cores = 8;
constexpr std::size_t max_text = 1024;

// As JSON, so that control characters show as escapes.
std::string shown(const Json& value) {
  constexpr std::size_t longest = 60;
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

// Left alone, the library would nest without end and keep the last of two equal keys.
Json parse_json(std::string_view text) {
  std::vector<std::set<std::string>> open_objects;
  std::size_t objects = 0;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > max_depth) fail("it nests more than {} levels deep, which no machine's description does", max_depth);
    if (event == Json::parse_event_t::object_start) {
      if (++objects > max_gpus + 3) fail("it describes more than {} GPUs", max_gpus);
      open_objects.emplace_back();
    } else if (event == Json::parse_event_t::object_end) {
      open_objects.pop_back();
    } else if (event == Json::parse_event_t::key) {
      std::set<std::string>& keys = open_objects.back();
      if (!keys.insert(lower_case(value.get<std::string>())).second) fail("the key {} is there twice", shown(value));
      if (keys.size() > max_keys) fail("an object in it has more than {} keys", max_keys);
    }
    return true;
  };
  try {
    return Json::parse(text, check);
  } catch (const Json::exception& error) {
    // The library's words, without its error code and its echo of the input.
    const std::string_view words = error.what();
    const std::size_t start = words.find("] ") + 2;
    fail("it is not JSON: {}", words.substr(start, std::min(words.find("; last read") - start, std::size_t{200})));
  }
}

std::optional<Bytes> as_size(const Json& value) {
  if (value.is_number_unsigned() && value.get<Bytes>() < Bytes{1} << 62) return value.get<Bytes>();
  if (value.is_number() && value.get<double>() >= 0 && value.get<double>() < 0x1p62) {
    return std::llround(value.get<double>());
  }
  if (!value.is_string()) return std::nullopt;
  try {
    return parse_bytes(value.get<std::string>());
  } catch (const Error&) {
    return std::nullopt;
  }
}

// One object of the file. Its keys may be in any letter case.
class Section {
 public:
  Section(const Json& object, std::string name, std::initializer_list<std::string_view> known_keys)
      : object_(object), name_(std::move(name)) {
    const std::string whole = name_.empty() ? "the machine" : name_;
    if (!object.is_object()) fail("{} must be a JSON object, not {}", whole, shown(object));
    for (const auto& item : object.items()) {
      if (std::find(known_keys.begin(), known_keys.end(), lower_case(item.key())) != known_keys.end()) continue;
      std::string known;
      for (const std::string_view key : known_keys) known.append(known.empty() ? "" : ", ").append(key);
      fail("{} has the unknown key {}: its keys are {}", whole, shown(item.key()), known);
    }
  }

  // A null counts as left out.
  const Json* find(std::string_view key) const {
    for (const auto& item : object_.items()) {
      if (lower_case(item.key()) == key && !item.value().is_null()) return &item.value();
    }
    return nullptr;
  }

  const Json& required(std::string_view key) const {
    const Json* value = find(key);
    if (value == nullptr) fail("{} is missing", full_name(key));
    return *value;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const {
    fail("{} must be {}, not {}", full_name(key), expected, shown(required(key)));
  }

  Bytes size(std::string_view key) const {
    const std::optional<Bytes> bytes = as_size(required(key));
    if (!bytes) refuse(key, "a size such as \"8GiB\" or a number of bytes");
    return *bytes;
  }

  // All of "memory", if it is left out.
  Bytes part_of_memory(std::string_view key) const {
    if (find(key) == nullptr) return size("memory");
    if (size(key) > size("memory")) refuse(key, "at most " + full_name("memory"));
    return size(key);
  }

  double bandwidth(std::string_view key = "bandwidth") const {
    Json value = required(key);
    if (value.is_string()) {
      const std::string text = lower_case(trimmed(value.get<std::string>()));
      value = text.substr(0, text.size() - (text.ends_with("/s") ? 2 : 0));
    }
    const Bytes bytes = as_size(value).value_or(0);
    if (bytes == 0) refuse(key, "a speed above zero, such as \"40GB/s\" or a number of bytes a second");
    return static_cast<double>(bytes);
  }

  double multiply_adds() const {
    const Json* speed = find("multiply_adds");
    if (speed == nullptr) return 0;
    if (!speed->is_number() || speed->get<double>() <= 0) refuse("multiply_adds", "a number above zero");
    return speed->get<double>();
  }

  // It will be printed on a terminal.
  std::string text(std::string_view key, std::string otherwise) const {
    const Json* value = find(key);
    if (value == nullptr) return otherwise;
    if (!value->is_string()) refuse(key, "text");
    std::string result = value->get<std::string>();
    const auto control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
    if (result.size() > max_text || std::any_of(result.begin(), result.end(), control)) {
      refuse(key, fmt::format("one plain line of at most {} bytes", max_text));
    }
    return result;
  }

 private:
  std::string full_name(std::string_view key) const {
    return fmt::format("{}{}{}", name_, name_.empty() ? "" : ".", key);
  }

  const Json& object_;
  std::string name_;
};

Host parse_host(const Json& json) {
  const Section section(
      json, "host",
      {"memory", "available", "bandwidth", "swap", "cores", "multiply_adds", "limited_by", "spare_commit"});
  Host host{.memory = section.size("memory"),
            .available = section.part_of_memory("available"),
            .swap = section.find("swap") != nullptr ? section.size("swap") : 0,
            .limited_by = section.text("limited_by", "the described machine's available memory"),
            .bytes_per_second = section.bandwidth(),
            .cores = default_cores,
            .multiply_adds_per_second = section.multiply_adds()};
  if (section.find("spare_commit") != nullptr) host.spare_commit = section.size("spare_commit");
  if (const Json* cores = section.find("cores")) {
    if (!cores->is_number_unsigned() || cores->get<std::uint64_t>() - 1 >= max_cores) {
      section.refuse("cores", fmt::format("a whole number from 1 to {}", max_cores));
    }
    host.cores = cores->get<int>();
  }
  return host;
}

Disk parse_disk(const Json& json) {
  const Section section(json, "disk", {"bandwidth"});
  return {section.find("bandwidth") != nullptr ? section.bandwidth() : 0};
}

Gpu parse_gpu(const Json& json, std::size_t index) {
  const Section section(json, fmt::format("gpus[{}]", index),
                        {"name", "id", "memory", "free", "bandwidth", "link_bandwidth", "multiply_adds",
                         "max_allocation", "shares_host_memory"});
  Gpu gpu{.name = section.text("name", fmt::format("GPU {}", index)),
          .memory = section.size("memory"),
          .free = section.part_of_memory("free"),
          .bytes_per_second = section.bandwidth(),
          .id = section.text("id", "")};
  if (section.find("link_bandwidth") != nullptr) gpu.link_bytes_per_second = section.bandwidth("link_bandwidth");
  gpu.multiply_adds_per_second = section.multiply_adds();
  if (section.find("max_allocation") != nullptr) gpu.max_allocation = section.size("max_allocation");
  if (const Json* shares = section.find("shares_host_memory")) {
    if (!shares->is_boolean()) section.refuse("shares_host_memory", "true or false");
    gpu.shares_host_memory = shares->get<bool>();
  }
  return gpu;
}

}  // namespace

Machine parse_machine(std::string_view json) {
  if (json.size() > max_machine_file)
    fail("it is over {}, too large to describe a machine", format_bytes(max_machine_file));
  const Json root = parse_json(json);
  const Section section(root, "", {"host", "disk", "gpus"});
  Machine machine{.host = parse_host(section.required("host"))};
  if (const Json* disk = section.find("disk")) machine.disk = parse_disk(*disk);
  if (const Json* gpus = section.find("gpus")) {
    if (!gpus->is_array()) section.refuse("gpus", "a list");
    if (gpus->size() > max_gpus) fail("it describes more than {} GPUs", max_gpus);
    for (const Json& gpu : *gpus) machine.gpus.push_back(parse_gpu(gpu, machine.gpus.size()));
  }
  return machine;
}

std::string format_machine(const Machine& machine) {
  Json root;
  Json& host = root["host"];
  host["memory"] = machine.host.memory;
  host["available"] = machine.host.available;
  host["limited_by"] = machine.host.limited_by;
  host["swap"] = machine.host.swap;
  if (machine.host.spare_commit) host["spare_commit"] = *machine.host.spare_commit;
  host["bandwidth"] = std::llround(machine.host.bytes_per_second);
  host["cores"] = machine.host.cores;
  if (machine.host.multiply_adds_per_second > 0) host["multiply_adds"] = machine.host.multiply_adds_per_second;
  if (machine.disk.bytes_per_second > 0) root["disk"]["bandwidth"] = std::llround(machine.disk.bytes_per_second);
  root["gpus"] = Json::array();
  for (const Gpu& gpu : machine.gpus) {
    Json& card = root["gpus"].emplace_back();
    card["name"] = gpu.name;
    if (!gpu.id.empty()) card["id"] = gpu.id;
    card["memory"] = gpu.memory;
    card["free"] = std::min(gpu.free, gpu.memory);
    card["bandwidth"] = std::llround(gpu.bytes_per_second);
    if (gpu.link_bytes_per_second >= 1) card["link_bandwidth"] = std::llround(gpu.link_bytes_per_second);
    if (gpu.multiply_adds_per_second > 0) card["multiply_adds"] = gpu.multiply_adds_per_second;
    if (gpu.largest_buffer() < Bytes{1} << 62) card["max_allocation"] = gpu.largest_buffer();
    if (gpu.shares_host_memory) card["shares_host_memory"] = true;
  }
  // A cgroup's name, in limited_by, may be any bytes.
  return root.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace snug::plan
