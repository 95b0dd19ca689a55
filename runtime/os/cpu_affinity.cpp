#include "runtime/os/cpu_affinity.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cmath>

#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {

Cpus inherited_cpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);
  Cpus cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.insert(cpu);
  }
  return cpus;
}

Cpus narrowed_to(const Cpus& inherited, std::string_view list) {
  Cpus cpus;
  for (const std::string& range : split(list, ',')) {
    const std::vector<std::string> ends = split(range, '-');
    const auto first = parse_number<int>(ends.front());
    const auto last = parse_number<int>(ends.back());
    if (first && last && *first <= *last)
      cpus.insert(inherited.lower_bound(*first), inherited.upper_bound(*last));
  }
  return cpus.empty() ? inherited : cpus;
}

void bind_to_numa_node(int node) {
  const std::string list =
      read_first_line(fmt::format("/sys/devices/system/node/node{}/cpulist", node)).value_or("");
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : narrowed_to(inherited_cpus(), list)) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);  // A failure is ignored, because it costs only speed.
}

int usable_cpu_count() {
  const auto inherited = std::max(1, static_cast<int>(inherited_cpus().size()));
  // The cgroup file holds "<quota> <period>", where the quota is "max" if there is no limit.
  const std::vector<std::string> limit = split(read_first_line("/sys/fs/cgroup/cpu.max").value_or(""), ' ');
  const auto quota = parse_number<double>(limit.front());
  const auto period = parse_number<double>(limit.back());
  return quota && period ? std::clamp(static_cast<int>(std::ceil(*quota / *period)), 1, inherited)
                         : inherited;
}

}  // namespace gputrain
