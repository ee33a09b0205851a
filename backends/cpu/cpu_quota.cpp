// The formats are in the manual pages cgroups(7) and proc(5).
#include <spool/backends/cpu/cpu_quota.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

namespace spool::detail::cpu {
namespace {

bool lists_cpu(const std::string& controllers) { return ("," + controllers + ",").find(",cpu,") != std::string::npos; }

/// The path of this process's group, in the hierarchy that has the CPU controller.
std::optional<std::string> own_group(const std::string& root, bool is_v2) {
  std::ifstream file(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    if (is_v2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

/// With no limit, the quota is "max" or -1.
std::optional<double> quota_of_group(const std::string& folder, bool is_v2) {
  double quota = 0;
  double period = 0;
  if (is_v2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> least;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // Field 3 is the group that is mounted, and 4 is where. After the dash come the type, the source and the options.
    std::istringstream words(line);
    const std::vector<std::string> fields{std::istream_iterator<std::string>(words), {}};
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool is_v2 = dash[1] == "cgroup2";
    if (!is_v2 && !(dash[1] == "cgroup" && lists_cpu(dash[3]))) continue;
    const std::optional<std::string> group = own_group(root, is_v2);
    const std::string top = fields[3] == "/" ? "" : fields[3];
    if (!group || !(*group + "/").starts_with(top + "/")) continue;
    const std::string mount = root + fields[4];
    for (std::string folder = mount + group->substr(top.size());; folder.erase(folder.rfind('/'))) {
      if (const auto quota = quota_of_group(folder, is_v2)) least = std::min(*quota, least.value_or(*quota));
      if (folder.size() <= mount.size()) break;
    }
  }
  return least;
}

}  // namespace spool::detail::cpu
