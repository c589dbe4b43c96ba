#include "os/linux/cgroup.h"

#include <algorithm>
#include <charconv>
#include <optional>

namespace snug::os {
namespace {

bool lists(std::string_view names, std::string_view name) {
  const std::vector<std::string_view> all = split(names, ',');
  return std::find(all.begin(), all.end(), name) != all.end();
}

// Lines are "ID:CONTROLLERS:PATH". A controller that no v1 hierarchy holds belongs to v2, whose line names none.
std::optional<Cgroup> own_group(std::string_view memberships, std::string_view controller) {
  std::optional<Cgroup> unified;
  for (const std::string_view line : split(memberships, '\n')) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view controllers = line.substr(first + 1, second - first - 1);
    const std::string name(line.substr(second + 1));
    if (lists(controllers, controller)) return Cgroup{.version = 1, .name = name};
    if (controllers.empty()) unified = Cgroup{.version = 2, .name = name};
  }
  return unified;
}

// mountinfo writes a blank or a backslash in a path as a backslash and three octal digits.
std::string unescaped(std::string_view path) {
  std::string result;
  for (std::size_t i = 0; i < path.size(); ++i) {
    int code = static_cast<unsigned char>(path[i]);
    if (code == '\\' && i + 3 < path.size()) {
      std::from_chars(path.data() + i + 1, path.data() + i + 4, code, 8);
      i += 3;
    }
    result += static_cast<char>(code);
  }
  return result;
}

struct Mount {
  std::string root;  // the group that shows at `point`: in a container, often its own
  std::string point;
};

// The line is "ID PARENT DEVICE ROOT POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS".
std::optional<Mount> cgroup_mount(std::string_view line, int version, std::string_view controller) {
  if (line.find(version == 1 ? " - cgroup " : " - cgroup2 ") == std::string_view::npos) return std::nullopt;
  const std::vector<std::string_view> fields = split(line, ' ');
  if (fields.size() < 9 || (version == 1 && !lists(fields.back(), controller))) return std::nullopt;
  return Mount{unescaped(fields[3]), unescaped(fields[4])};
}

void add_visible_groups(const Cgroup& own, const Mount& mount, std::vector<Cgroup>& groups) {
  const std::string root = mount.root == "/" ? "" : mount.root;
  if (!(own.name + "/").starts_with(root + "/")) return;
  std::string below = own.name == "/" ? "" : own.name.substr(root.size());
  if ((below + "/").starts_with("/../")) return;  // outside this cgroup namespace
  for (; !below.empty(); below.erase(below.rfind('/'))) {
    groups.push_back({own.version, root + below, mount.point + below + "/", false});
  }
  groups.push_back({own.version, mount.root, mount.point + "/", true});
}

}  // namespace

std::vector<Cgroup> enclosing_cgroups(const SystemFiles& files, std::string_view controller) {
  std::vector<Cgroup> groups;
  const std::optional<Cgroup> own = own_group(files.read("/proc/self/cgroup"), controller);
  if (!own) return groups;
  const std::string mounts = files.read("/proc/self/mountinfo");
  for (const std::string_view line : split(mounts, '\n')) {
    if (const auto mount = cgroup_mount(line, own->version, controller)) add_visible_groups(*own, *mount, groups);
  }
  return groups;
}

}  // namespace snug::os
