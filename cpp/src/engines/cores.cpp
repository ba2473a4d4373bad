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

int allowed_cores(int all) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return all;
}

}  // namespace

int64_t cpu_quota(const Path& root) {
  // It has the first file or the other two. No limit is "max" there, and -1 here.
  const Path group = root / "sys/fs/cgroup";
  std::istringstream limit(read_system_file(group / "cpu.max") +
                           read_system_file(group / "cpu/cpu.cfs_quota_us") + " " +
                           read_system_file(group / "cpu/cpu.cfs_period_us"));
  int64_t quota = 0, period = 0;
  return limit >> quota >> period && quota > 0 && period > 0 ? (quota - 1) / period + 1 : 0;
}

int default_threads(const Path& root) {
  const int all = std::thread::hardware_concurrency();
  int64_t usable = allowed_cores(all);
  if (const int64_t quota = cpu_quota(root)) usable = std::min(usable, quota);
  std::set<std::string> physical;
  for (int cpu = 0; cpu < all; ++cpu) {
    const Path folder = root / ("sys/devices/system/cpu/cpu" + std::to_string(cpu));
    physical.insert(read_system_file(folder / "topology/thread_siblings_list"));
  }
  physical.erase("");
  if (physical.empty()) return usable >= all ? 0 : usable;
  return std::min<int64_t>(usable, physical.size());
}

}  // namespace tp
