// Reads and restricts the set of CPUs that this process may run on.
#pragma once

#include <set>
#include <string_view>

namespace gputrain {

using Cpus = std::set<int>;

// Returns the calling thread's affinity mask.
Cpus inherited_cpus();

// Returns the CPUs of `inherited` that are in a list such as "0-7,16-23". Returns all of `inherited` if none
// is.
Cpus narrowed_to(const Cpus& inherited, std::string_view list);

// Restricts this thread, and the threads that it starts later, to those inherited CPUs that are on the NUMA
// node.
void bind_to_numa_node(int node);

// Returns the number of inherited CPUs, capped by the container's CPU quota.
int usable_cpu_count();

}  // namespace gputrain
