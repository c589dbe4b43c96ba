#include "backends/gpu/faults.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace snug::gpu {
namespace {

constexpr const char* variable = "SNUG_TEST_GPU_FAULT";

using Number = std::pair<std::string_view, std::optional<Bytes> Faults::*>;
constexpr std::array numbers = {
    Number{"free", &Faults::free},
    Number{"shared", &Faults::shared},
    Number{"max-allocation", &Faults::max_allocation},
    Number{"max-tensor", &Faults::max_tensor},
    Number{"allowance", &Faults::allowance},
    Number{"bandwidth", &Faults::bandwidth},
    Number{"grant", &Faults::grant},
    Number{"largest", &Faults::largest},
    Number{"warm-up", &Faults::warm_up},
    Number{"refuse", &Faults::refuse},
    Number{"refuse-from", &Faults::refuse_from},
    Number{"abort-allocation", &Faults::abort_allocation},
    Number{"abort-run", &Faults::abort_run},
    Number{"crash-run", &Faults::crash_run},
    Number{"lose-run", &Faults::lose_run},
    Number{"exit-run", &Faults::exit_run},
    Number{"abort-probe", &Faults::abort_probe},
};

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return trimmed(taken);
}

void set(Faults& faults, std::string_view name, std::string_view value) {
  if (name == "once") {
    faults.once_path = value;
  } else if (name == "log") {
    faults.log_path = value;
  } else {
    const auto number = std::ranges::find(numbers, name, &Number::first);
    if (number == numbers.end()) fail(Failure::usage, "{} has no setting named '{}'", variable, name);
    faults.*(number->second) = parse_bytes(value);
  }
}

}  // namespace

bool Faults::strikes(const std::optional<Bytes>& event, Bytes count) const {
  if (event != count) return false;
  if (once_path.empty()) return true;
  return !std::ifstream(once_path).is_open() && std::ofstream(once_path).is_open();
}

void Faults::log(std::string_view line) const { std::ofstream(log_path, std::ios::app) << line << '\n'; }

Faults parse_faults(std::string_view text, std::string_view device) {
  Faults faults;
  while (!text.empty()) {
    Faults with_group = faults;
    bool applies = true;
    for (std::string_view group = take_until(text, ';'); !group.empty();) {
      std::string_view value = take_until(group, ',');
      const std::string_view name = take_until(value, '=');
      if (name == "device") {
        applies = value == device;
      } else if (!name.empty()) {
        set(with_group, name, value);
      }
    }
    if (applies) faults = std::move(with_group);
  }
  return faults;
}

Faults read_faults(std::string_view device) {
  const char* text = std::getenv(variable);
  return parse_faults(text == nullptr ? "" : text, device);
}

}  // namespace snug::gpu
