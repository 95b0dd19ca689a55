// Which CPUs a worker may run on.
#pragma once

#include <optional>
#include <set>
#include <string_view>

namespace gputrain {

using Cpus = std::set<int>;

Cpus inherited_cpus();

// Those of `inherited` that a list such as "0-7,16-23" names, or all of them if it names none.
Cpus narrowed_to(const Cpus& inherited, std::string_view list);

// Keeps this thread, and those that it starts, on the node's CPUs as far as they were inherited.
void bind_to_numa_node(int node);

// The inherited CPUs, but no more than a container's CPU quota pays for.
int usable_cpu_count();

}  // namespace gputrain
