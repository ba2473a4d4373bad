#include "engines/cores.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace tp {
namespace {

// Empty if it cannot be read. These files have no size, so File does not suit them.
std::string read_system_file(const Path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::vector<std::string> split_at(char separator, const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

// mountinfo writes a space or a backslash as \ and three octal digits.
Path mount_path(std::string field) {
  for (size_t at = 0; (at = field.find('\\', at)) != std::string::npos; ++at) {
    const long code = std::strtol(field.substr(at + 1, 3).c_str(), nullptr, 8);
    field.replace(at, 4, 1, static_cast<char>(code));
  }
  return field;
}

Path own_group(const Path& root, bool version_2) {
  for (const std::string& line : split_at('\n', read_system_file(root / "proc/self/cgroup"))) {
    const size_t start = line.find(':') + 1, end = line.find(':', start);  // id:controllers:path
    if (end == std::string::npos) continue;
    if (version_2 ? end == start : lists_cpu(line.substr(start, end - start))) {
      return line.substr(end + 1);
    }
  }
  return {};
}

std::vector<Path> control_groups(const Path& root) {
  std::vector<Path> groups;
  for (const std::string& line : split_at('\n', read_system_file(root / "proc/self/mountinfo"))) {
    const auto fields = split_at(' ', line);  // _ _ _ top place ... - type source options
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type != "cgroup2" && !(type == "cgroup" && lists_cpu(fields.back()))) continue;
    groups.push_back(root / mount_path(fields[4]).relative_path());
    // A container sees only the part of the hierarchy below `top`.
    const Path below = own_group(root, type == "cgroup2").lexically_relative(mount_path(fields[3]));
    for (const Path& name : below) {
      if (name == "..") break;
      groups.push_back(groups.back() / name);
    }
  }
  return groups;
}

int allowed_cores(int all) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return all;
}

}  // namespace

int64_t cpu_quota(const Path& root) {
  int64_t least = 0;
  for (const Path& group : control_groups(root)) {
    // A group has the first file or the other two. No limit is "max" there, and -1 here.
    std::istringstream limit(read_system_file(group / "cpu.max") +
                             read_system_file(group / "cpu.cfs_quota_us") + " " +
                             read_system_file(group / "cpu.cfs_period_us"));
    int64_t quota = 0, period = 0;
    if (!(limit >> quota >> period) || quota <= 0 || period <= 0) continue;
    const int64_t cores = (quota - 1) / period + 1;
    least = least ? std::min(least, cores) : cores;
  }
  return least;
}

int default_threads(const Path& root) {
  const int all = std::thread::hardware_concurrency();
  int64_t usable = allowed_cores(all);
  if (const int64_t quota = cpu_quota(root)) usable = std::min(usable, quota);
  if (usable >= all) return 0;
  std::set<std::string> physical;
  for (int cpu = 0; cpu < all; ++cpu) {
    const Path folder = root / ("sys/devices/system/cpu/cpu" + std::to_string(cpu));
    physical.insert(read_system_file(folder / "topology/thread_siblings_list"));
  }
  physical.erase("");
  return physical.empty() ? usable : std::min<int64_t>(usable, physical.size());
}

}  // namespace tp
