// Finds out how much memory this process can safely allocate.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "runtime/base/files.hpp"
#include "runtime/base/posix.hpp"
#include "runtime/base/text.hpp"

namespace gputrain {

// Returns the machine's available memory in bytes, capped by the limits of the process, its container
// and its Slurm job. With "MemTotal:", it is what would be available if no other program ran.
inline std::size_t available_memory(std::string_view field = "MemAvailable:") {
  std::size_t bytes = std::numeric_limits<std::size_t>::max();
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word;) {
    if (std::size_t kib = 0; word == field && meminfo >> kib) bytes = kib << 10;
  }
  for (const auto resource : {RLIMIT_DATA, RLIMIT_RSS}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      bytes = std::min<std::size_t>(bytes, limit.rlim_cur);
  }
  // Slurm may enforce its limit without cgroups. Zero stands for all of the node's memory.
  const auto of_slurm = [](const char* name) {
    return parse_number<std::size_t>(text_variable(name)).value_or(0);
  };
  for (const std::size_t mib :
       {of_slurm("SLURM_MEM_PER_NODE"), of_slurm("SLURM_MEM_PER_CPU") * of_slurm("SLURM_CPUS_ON_NODE"),
        of_slurm("SLURM_MEM_PER_GPU") * of_slurm("SLURM_GPUS_ON_NODE")}) {
    if (mib > 0) bytes = std::min(bytes, mib << 20);
  }
  // Each line is "id:controller:path". The limit of every ancestor of that cgroup applies too.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    const bool is_v2 = fields[1].empty();
    for (fs::path group = fields[2];; group = group.parent_path()) {
      const fs::path limit = fs::path("/sys/fs/cgroup") / fields[1] / group.relative_path() /
                             (is_v2 ? "memory.max" : "memory.limit_in_bytes");
      bytes = std::min(bytes, parse_number<std::size_t>(read_first_line(limit).value_or("")).value_or(bytes));
      if (!group.has_relative_path()) break;
    }
  }
  return bytes;
}

}  // namespace gputrain
